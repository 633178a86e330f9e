/** A request in flight, with the state of its route when it started. */
export class Flight {
  /** How long it had waited in the queue. */
  waitedMs = 0;
  startedAt = 0;
  /** How many of the route's requests had started by then, and how many were in flight. Both include this one. */
  sequence = 0;
  inFlight = 0;
  /** How many had been starting per millisecond, over the seconds before. */
  rate = 0;
  /** Whether it started above the route's limit, and whether it did with no backlog ahead of it. */
  isProbe = false;
  isLight = false;
  /** Whether its client has given up. */
  isAbandoned = false;
}

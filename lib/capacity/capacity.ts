/** The requests that this process has under way, against the most that it takes. */
export class Capacity {
  inFlight = 0;

  constructor(readonly maxInFlight: number) {}
}

/** One request's share of the capacity. Taking or freeing it twice changes nothing. */
export class Seat {
  isTaken = false;

  constructor(private readonly capacity: Capacity) {}

  get isAvailable(): boolean {
    return this.isTaken || this.capacity.inFlight < this.capacity.maxInFlight;
  }

  take(): void {
    if (!this.isTaken) this.capacity.inFlight++;
    this.isTaken = true;
  }

  free(): void {
    if (this.isTaken) this.capacity.inFlight--;
    this.isTaken = false;
  }
}

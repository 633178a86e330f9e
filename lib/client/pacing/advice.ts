/** When a call may go, as three times of falling strictness on the clock of `performance.now()`. */
export interface Advice {
  /** The server has no room until then. A call that cannot wait that long gives up now. */
  readonly refusedUntil: number;
  /** Calls in flight take the room. An answer may free it sooner, so a call waits as long as it can. */
  readonly busyUntil: number;
  /** There is room, and waiting only spreads the calls. A call goes when it can wait no longer. */
  readonly spreadUntil: number;
}

/** The advice that satisfies all of them. */
export function strictest(all: readonly Partial<Advice>[]): Advice {
  const latest = (name: keyof Advice): number => Math.max(...all.map((one) => one[name] ?? -Infinity));
  return {
    refusedUntil: latest('refusedUntil'),
    busyUntil: latest('busyUntil'),
    spreadUntil: latest('spreadUntil'),
  };
}

export function readyAt({ refusedUntil, busyUntil, spreadUntil }: Advice): number {
  return Math.max(refusedUntil, busyUntil, spreadUntil);
}

/** The longest that calls wait for the answer to one that was sent ahead to find out about a limit. */
export const PROBE_WAIT_MS = 1000;

/** The gap between calls while a refusal could come without warning. */
export const WARY_GAP_MS = 25;

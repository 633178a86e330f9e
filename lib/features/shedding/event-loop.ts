import { performance } from 'node:perf_hooks';
import { inBackground } from '../../core/background.js';
import { nextTurn } from '../../core/timers.js';

/** Requests may lie unread for this long. */
const UNREAD_MS = 20;
/** Requests that take no longer than this cost about as much to refuse, so a queue would only add to the work. */
const CHEAP_MS = 0.2;
/** More than it takes to read a request and to refuse it. */
const READ_MS = 0.5;
/** A longer turn accepts connections too slowly. Catching up waits this long at most for turns to get shorter. */
const LONG_TURN_MS = 10;
const LONGEST_MS = 250;
/**
 * Without a queue, requests would come before all other work of the process. So when that has taken a while, they get
 * many times as long: in one slice from the queue, and to start as they come, until it is measured again.
 */
const TIMES_OTHER_WORK = 20;
const LONGEST_UNMEASURED_MS = 1000;

/**
 * Tells whether requests are piling up unread. The delay of the event loop does not: libuv accepts one connection
 * in a turn, so the turns stay short while the backlog grows in the kernel.
 */
export class EventLoop {
  /** When a turn that was watched last ended. */
  turnedAt = 0;
  /** The time that requests are owed for work other than reading in the last catching up, such as a background job. */
  owedMs = 0;
  /** Whether connections wait to be accepted while the requests in flight keep turns long, with work after an `await`. */
  needsShorterTurns = false;
  /** Since when it may have had something left to read. */
  private behindSince: number | undefined = undefined;
  /** Until when other work is why connections wait. A queue would then only keep each one busy for another long turn. */
  private excusedUntil = 0;
  private arrivals = 0;
  private hasStarted = false;
  private hasFinished = false;
  private hasAccepted = false;
  private catchingUp: Promise<void> | undefined = undefined;

  get hasReadAll(): boolean {
    return this.behindSince === undefined;
  }

  /** The server has accepted a connection, and may have more. */
  accepted(): void {
    this.hasAccepted = true;
  }

  /** A request has come. Whether the loop keeps up shows only at the end of a turn, so one is watched every so often. */
  arrived(now: number): void {
    this.arrivals++;
    if (now - this.turnedAt > UNREAD_MS / 4) void this.catchUp();
  }

  /** A request has started, whose work cannot be told from any other. */
  started(): void {
    this.hasStarted = true;
  }

  /** A request that had outlasted a turn has finished. */
  finished(): void {
    this.hasFinished = true;
  }

  isBehind(now: number): boolean {
    if (now < this.excusedUntil) return false;
    const cheapMs = Math.min(CHEAP_MS * this.arrivals, LONGEST_MS);
    return this.catchingUp !== undefined && now - this.behindSince! > UNREAD_MS + cheapMs;
  }

  /** Resolves when the loop has read all that has come, or has gone on reading for as long as it may. */
  catchUp(): Promise<void> {
    return (this.catchingUp ??= inBackground(() => this.turn()));
  }

  private async turn(): Promise<void> {
    const startedAt = performance.now();
    this.behindSince ??= startedAt;
    this.arrivals = 0;
    this.hasStarted = false;
    let mayHaveMore: boolean;
    let readingMs = 0;
    do {
      const turnStartedAt = Math.max(startedAt, this.turnedAt);
      this.hasFinished = false;
      await nextTurn();
      this.turnedAt = performance.now();
      const turnMs = this.turnedAt - turnStartedAt;
      mayHaveMore = this.hasAccepted;
      this.hasAccepted = false;
      this.needsShorterTurns = mayHaveMore && this.hasFinished && turnMs > LONG_TURN_MS;
      if (!this.needsShorterTurns) readingMs += turnMs;
    } while (mayHaveMore && readingMs < UNREAD_MS && this.turnedAt < startedAt + LONGEST_MS);
    if (!mayHaveMore) this.behindSince = undefined;
    this.noteOtherWork(this.turnedAt - startedAt - READ_MS * this.arrivals);
    this.catchingUp = undefined;
  }

  private noteOtherWork(ms: number): void {
    this.owedMs = this.hasStarted ? 0 : TIMES_OTHER_WORK * ms;
    if (ms <= LONG_TURN_MS) this.excusedUntil = 0;
    else if (!this.hasStarted && !this.hasReadAll)
      this.excusedUntil = this.turnedAt + Math.min(this.owedMs, LONGEST_UNMEASURED_MS);
  }
}

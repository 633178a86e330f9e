import { inBackground } from '../core/background.js';
import type { Clock } from '../core/clock.js';
import { quoteAll } from '../core/validation.js';
import type { RateLimitEvent } from '../limiter/events.js';
import type { Limiter } from '../limiter/limiter.js';
import type { Reservation } from '../limiter/reservation.js';
import type { PolicyHit } from '../limiter/store.js';
import type { Switches } from '../limiter/switches.js';
import type { Acquisition } from './acquisition.js';
import { Line, type Room } from './line.js';
import { bucketNameOf } from './bucket-watch.js';
import { Poller } from './poller.js';
import { QuietSignals } from './quiet-signals.js';
import { startSlotTimeouts, type Timers } from './slot-timeouts.js';
import { settleTurn, type Turn, type Used } from './turn.js';
import { RateLimitWaitError } from './wait.error.js';
import { Waiter } from './waiter.js';

const MAX_WAITERS = 100_000;
const MAX_WAITERS_IN_A_LINE = 10_000;
/** A line may take this share of the places that the others leave, so that long lines leave room for new ones. */
const SHARE_OF_FREE_PLACES = 0.2;

/** The app's switches as they affect someone else's limit, which only a test may turn off. */
const outboundView = (switches: Switches): Switches =>
  new Proxy(switches, {
    get(target, name): unknown {
      if (name !== 'enforcement') return Reflect.get(target, name);
      return target.isDisabledForTests ? 'off' : 'on';
    },
  });

const closedError = (): Error =>
  new RateLimitWaitError('closed', 'the app is shutting down. Retry the job in another process.');

/** All waiters of one app, in a line for each set of buckets. Lines that share a bucket go by their first waiters. */
export class WaitingRoom implements Room {
  readonly limiter: Limiter;
  readonly poller = new Poller();
  private readonly lines = new Map<string, Line>();
  private readonly linesOfBucket = new Map<string, Set<Line>>();
  private readonly running = new Set<Promise<void>>();
  private waiting = 0;
  private arrivals = 0;
  /** It listens to the app's events only while it has lines, since events are made only for a listener. */
  private stopListening: (() => void) | undefined;
  /** While the app is closing, a request that is in flight still gets a turn that needs no wait. */
  private phase: 'open' | 'closing' | 'closed' = 'open';

  constructor(
    private readonly app: Limiter,
    readonly clock: Clock,
    private readonly timers: Timers,
  ) {
    this.limiter = { ...app, switches: outboundView(app.switches), signals: new QuietSignals(app.signals) };
  }

  get lineCount(): number {
    return this.lines.size;
  }

  /** Resolves when all of the hits have been spent. */
  wait(acquisition: Acquisition): Promise<Turn> {
    const hits = acquisition.hits();
    acquisition.signal?.throwIfAborted();
    if (this.phase === 'closed') throw closedError();

    const name = [...hits.map(bucketNameOf), acquisition.terms].join('\n');
    const found = this.lines.get(name);
    const inLine = found?.size ?? 0;
    const isFull =
      inLine >= Math.min(MAX_WAITERS_IN_A_LINE, (MAX_WAITERS - this.waiting + inLine) * SHARE_OF_FREE_PLACES);
    if (isFull && inLine > 0) throw this.fullError(inLine);

    const line = found ?? this.open(name, acquisition.marginMs, hits);
    const overdueError = (): Error => {
      const names = quoteAll(hits.map(({ budget }) => budget.name));
      return new RateLimitWaitError(
        'max-wait',
        `timed out after ${acquisition.maxWaitMs} ms waiting for ${names}. Retry later, or raise ` +
          'maxWaitMs.',
      );
    };
    const costs = hits.map(({ cost }) => cost);
    const waiter: Waiter = new Waiter(acquisition, this.arrivals++, costs, {
      overdue: () => line.loseInterest(waiter, overdueError),
      ended: () => {
        this.waiting--;
        line.remove(waiter);
      },
    });
    this.waiting++;
    line.add(waiter, hits);
    if (this.phase === 'closing') line.loseInterest(waiter, closedError);
    else if (acquisition.maxWaitMs === 0) line.loseInterest(waiter, overdueError);
    else if (isFull) line.loseInterest(waiter, () => this.fullError(0));
    if (found === undefined) this.start(line);
    return waiter.turn;
  }

  /** Starts a turn's job, and returns its `settle`. */
  begin(turn: Turn): (used?: Used) => void {
    const hits = turn.grants.map(({ hit }) => hit);
    const ended = this.watchJob('acquire()', turn.reservation, hits);
    return (used) => {
      settleTurn(turn, used, this.limiter.notices);
      ended();
    };
  }

  /** Times a job's slots. Call the result once it is settled: what it has refunded may be what a waiter needs. */
  watchJob(caller: string, reservation: Reservation, hits: readonly PolicyHit[]): () => void {
    const wake = (): void => {
      for (const hit of hits) this.linesOfBucket.get(bucketNameOf(hit))?.forEach(({ alarm }) => alarm.wake());
    };
    const stop = startSlotTimeouts(caller, reservation, this.timers, this.limiter.notices, wake);
    return () => {
      stop();
      wake();
    };
  }

  /** Ends every wait. Resolves when the store has been told of every refund. */
  async enter(phase: 'closing' | 'closed'): Promise<void> {
    if (this.phase !== 'closed') this.phase = phase;
    for (const line of this.lines.values()) line.failAll(closedError);
    await Promise.all(this.running);
  }

  linesAhead(own: Line, { place }: Waiter, bucketName: string): Line[] {
    return [...(this.linesOfBucket.get(bucketName) ?? [])].filter(
      (line) => line !== own && (line.first?.place ?? Infinity) < place && line.keeps(bucketName),
    );
  }

  rivalsOf(own: Line): Line[] {
    return own.watches
      .flatMap(({ name }) => [...this.linesOfBucket.get(name)!])
      .filter((line) => line !== own);
  }

  emptied(line: Line): void {
    this.lines.delete(line.name);
    for (const { name } of line.watches) {
      const lines = this.linesOfBucket.get(name)!;
      lines.delete(line);
      if (lines.size === 0) this.linesOfBucket.delete(name);
    }
    if (this.lines.size === 0) this.stopListening?.();
  }

  private fullError(inLine: number): Error {
    return new RateLimitWaitError(
      'queue-full',
      `${inLine} calls are already waiting for this subject, and ${this.waiting} in this process. Start fewer jobs at once.`,
    );
  }

  /** A change made through this process, or the start or end of an outage, may have made room. */
  private hear(event: RateLimitEvent): void {
    const { type } = event;
    if (type !== 'changed' && type !== 'store-failed' && type !== 'store-recovered') return;
    const subject = type === 'changed' ? event.subject : undefined;
    for (const line of this.lines.values())
      if (subject === undefined || line.subjects.includes(subject)) line.alarm.wake();
  }

  private open(name: string, marginMs: number, hits: readonly PolicyHit[]): Line {
    if (this.lines.size === 0)
      this.stopListening = this.app.signals.events.listen((event) => this.hear(event));
    const line = new Line(this, name, marginMs, hits);
    this.lines.set(name, line);
    for (const { name } of line.watches)
      this.linesOfBucket.set(name, (this.linesOfBucket.get(name) ?? new Set<Line>()).add(line));
    return line;
  }

  /** A line outlives the request of its first waiter, so it must not keep that one's async context. */
  private start(line: Line): void {
    const run: Promise<void> = inBackground(() => line.run().finally(() => this.running.delete(run)));
    this.running.add(run);
  }
}

import type { Clock } from '../core/clock.js';
import type { Limiter } from '../limiter/limiter.js';
import { Reservation } from '../limiter/reservation.js';
import { storeUnavailable, type PolicyHit } from '../limiter/store.js';
import { Alarm } from './alarm.js';
import { BucketWatch } from './bucket-watch.js';
import {
  bucketsToKeep,
  isLacking,
  LEAVING_MS,
  leavesTheRest,
  pauseMsOf,
  roundShareOf,
  SHORTEST_POLL_MS,
  timeToNextLookMs,
  type Standing,
} from './fairness.js';
import { pollIntervalMs, type Poller, type Sleeper } from './poller.js';
import { RateLimitWaitError } from './wait.error.js';
import type { Waiter } from './waiter.js';

/** The most waiters that are served on one look, which bounds the work of one turn of the event loop. */
const MOST_IN_A_ROUND = 256;

const isBetween = (waiter: Waiter | undefined, earlier: Waiter, later: Waiter | undefined): boolean =>
  waiter !== undefined && waiter.place > earlier.place && waiter.place < (later?.place ?? Infinity);

const needsLess = ({ costs }: Waiter, hits: readonly PolicyHit[]): boolean =>
  hits.some(({ cost }, at) => costs[at]! < cost);

/** What the lines of one app share. */
export interface Room {
  readonly limiter: Limiter;
  readonly clock: Clock;
  readonly poller: Poller;
  readonly lineCount: number;
  /** The other lines whose first waiters came before this one, and keep it from the bucket. */
  linesAhead(line: Line, waiter: Waiter, bucketName: string): Line[];
  /** The other lines that use any of its buckets. */
  rivalsOf(line: Line): Line[];
  /** It takes no more waiters. */
  emptied(line: Line): void;
}

/** The waiters of this process for one set of buckets, in order. Only the first of them asks the store. */
export class Line implements Sleeper {
  readonly alarm = new Alarm();
  readonly watches: readonly BucketWatch[];
  readonly subjects: readonly string[];
  readonly group: string;
  private readonly waiters = new Set<Waiter>();
  /** Those whose costs have not been compared with the limits that the store names. */
  private readonly unchecked = new Set<Waiter>();
  /** Those who fail as soon as the line has to wait. */
  private readonly impatient = new Map<Waiter, () => Error>();
  /** The buckets that later waiters may use while this line waits for others. */
  private lent = new Set<string>();
  private readonly stuckSince = new Map<BucketWatch, number>();
  /** Since when it has had no turn, by the wall clock, which is what processes have in common. */
  private sinceMs = Date.now();
  private hasWaited = false;
  /** Since when its first waiter has lacked room. */
  private heldUpSince: number | undefined;
  /** While it waits for room: the hits that its last look found none for, and the settings at that time. */
  private blocked: { readonly hits: readonly PolicyHit[]; readonly settings: string } | undefined;

  constructor(
    private readonly room: Room,
    readonly name: string,
    private readonly marginMs: number,
    hits: readonly PolicyHit[],
  ) {
    this.watches = hits.map((hit) => new BucketWatch(room.limiter.store, room.clock, marginMs, hit));
    this.subjects = hits.map(({ subject }) => subject);
    this.group = hits.map(({ budget }) => budget.id).join(' ');
  }

  get first(): Waiter | undefined {
    return this.waiters.values().next().value;
  }

  get size(): number {
    return this.waiters.size;
  }

  isOutdated(): boolean {
    const hits = this.first && this.hitsOf(this.first);
    return hits === undefined || this.settingsOf(hits) !== this.blocked?.settings;
  }

  keeps(bucketName: string): boolean {
    return !this.lent.has(bucketName);
  }

  add(waiter: Waiter, hits: readonly PolicyHit[]): void {
    this.waiters.add(waiter);
    this.unchecked.add(waiter);
    const mayNeverFit = (hit: PolicyHit, at: number): boolean => hit.cost > this.watches[at]!.mostFor(hit);
    if (this.waiters.size > 1 && hits.some(mayNeverFit)) this.alarm.wake();
  }

  remove(waiter: Waiter): void {
    const wasFirst = waiter === this.first;
    this.waiters.delete(waiter);
    this.unchecked.delete(waiter);
    this.impatient.delete(waiter);
    if (!wasFirst) return;

    // The last look holds for the next waiter too, unless that needs less, or is behind another line's.
    const next = this.first;
    const overtakers = this.room.rivalsOf(this).filter(({ first }) => isBetween(first, waiter, next));
    for (const { alarm } of overtakers) alarm.wake();
    const { blocked } = this;
    if (next === undefined || (blocked && (overtakers.length > 0 || needsLess(next, blocked.hits))))
      this.alarm.wake();
  }

  /** The waiter may still be served by what the store is being asked, but it waits no longer. */
  loseInterest(waiter: Waiter, errorOf: () => Error): void {
    if (this.alarm.isSleeping && this.hasWaited) waiter.fail(errorOf());
    else this.impatient.set(waiter, errorOf);
  }

  failAll(errorOf: () => Error): void {
    for (const waiter of this.waiters) waiter.fail(errorOf());
  }

  /** Serves its waiters until none is left. It never rejects. */
  async run(): Promise<void> {
    for (let first = this.first; first !== undefined; first = this.first) {
      try {
        await this.step(first);
      } catch (error) {
        first.fail(error);
      }
    }
    this.room.emptied(this);
    await this.dropMarkers();
  }

  private async step(first: Waiter): Promise<void> {
    const ahead = this.watches.flatMap(({ name }) => this.room.linesAhead(this, first, name));
    // A line that has not had to wait is about to be served, which is no cause to give up or to set a marker.
    if (ahead.some((line) => !line.hasWaited)) return this.alarm.sleep(SHORTEST_POLL_MS);

    await this.room.limiter.whenSwitchesAreCurrent();
    const hits = first.acquisition.hits();
    const settings = this.settingsOf(hits);
    const arrived = [...this.unchecked];
    if (!(await this.look(hits))) return;
    for (const waiter of new Set([first, ...arrived])) this.checkCost(waiter);
    const current = this.first;
    if (current === undefined || needsLess(current, hits)) return;

    const standings = hits.map((hit, at) => this.standingOf(current, hit, this.watches[at]!));
    if (!standings.some(isLacking)) return current === first ? this.serveRound(first, hits) : undefined;
    this.hasWaited = true;
    this.blocked = { hits, settings };
    await this.waitForRoom(current, hits, standings);
    this.blocked = undefined;
  }

  private async waitForRoom(first: Waiter, hits: readonly PolicyHit[], standings: Standing[]): Promise<void> {
    const { poller, lineCount } = this.room;
    const waitMs = Math.min(
      timeToNextLookMs(standings, lineCount),
      // A marker that is held back for a moment has to be set after it.
      this.isLeavingTheRest(standings) ? LEAVING_MS : Infinity,
      ...this.watches.map(({ overrideLeftMs }) => overrideLeftMs ?? Infinity),
    );
    const wakeAt = performance.now() + waitMs;
    await this.keepPlace(first, hits, standings, Math.min(waitMs, pollIntervalMs(lineCount)));
    poller.add(this, waitMs);
    await this.sleep(wakeAt - performance.now());
    poller.delete(this);
  }

  /** All that a look depends on besides the store. */
  private settingsOf(hits: readonly PolicyHit[]): string {
    return [this.room.clock.heldMs, ...hits.map((hit) => this.binds(hit) && hit.limit)].join();
  }

  private isKeptFrom(waiter: Waiter, bucketName: string): boolean {
    return this.room.linesAhead(this, waiter, bucketName).length > 0;
  }

  /** A policy that can refuse nobody is charged with the others, and is never waited for. */
  private binds(hit: PolicyHit): boolean {
    return !hit.shadow && this.room.limiter.switches.enforcement !== 'off';
  }

  /** Peeks at all buckets in one call. Returns false if that has to be done again. */
  private async look(hits: readonly PolicyHit[]): Promise<boolean> {
    const readings = this.watches.flatMap((watch, at) =>
      this.binds(hits[at]!) ? { watch, ways: watch.waysOf(hits[at]!) } : [],
    );
    const probes = readings
      .flatMap(({ watch, ways }) => [...ways.flat(), watch.marker.probe])
      .filter((probe) => probe !== undefined);
    const answers = probes.length === 0 ? [] : await this.room.limiter.store.peek(probes);
    const outcomes = new Map(probes.map((probe, at) => [probe, answers[at]]));
    return readings.map(({ watch, ways }) => watch.learn(ways, outcomes)).every(Boolean);
  }

  private checkCost(waiter: Waiter): void {
    this.unchecked.delete(waiter);
    this.hitsOf(waiter)?.forEach((hit, at) => {
      const most = this.watches[at]!.mostFor(hit);
      if (hit.cost <= most || !this.binds(hit)) return;
      const message =
        `a cost of ${hit.cost} can never fit policy '${hit.budget.name}', which allows at most ${most}. ` +
        'Split the job, or raise the limit.';
      waiter.fail(new RateLimitWaitError('never-fits', message));
    });
  }

  /** Undefined for a waiter whose hits can no longer be made, as when a limit that was set in its place has ended. */
  private hitsOf(waiter: Waiter): PolicyHit[] | undefined {
    try {
      return waiter.acquisition.hits();
    } catch (error) {
      waiter.fail(error);
      return undefined;
    }
  }

  private standingOf(first: Waiter, hit: PolicyHit, watch: BucketWatch): Standing {
    const { windowMs } = hit.budget;
    if (!this.binds(hit)) return { windowMs, waitMs: 0, stuckMs: undefined };
    const { name, waitMs, marker } = watch;
    const isBehind = this.isKeptFrom(first, name) || marker.isBehindOther(this.sinceMs);
    if (waitMs !== undefined && (waitMs > 0 || !isBehind)) {
      this.stuckSince.delete(watch);
      return { windowMs, waitMs, stuckMs: undefined };
    }
    const since = this.stuckSince.get(watch) ?? performance.now();
    this.stuckSince.set(watch, since);
    return { windowMs, waitMs: 0, stuckMs: performance.now() - since };
  }

  /** Tells the other lines, here and in other processes, which buckets to leave alone. */
  private async keepPlace(
    first: Waiter,
    hits: readonly PolicyHit[],
    standings: Standing[],
    forMs: number,
  ): Promise<void> {
    const { watches, room, lent } = this;
    const kept = bucketsToKeep(standings, this.marginMs).map((isKept, at) => isKept && this.binds(hits[at]!));
    this.lent = new Set(watches.filter((_, at) => !kept[at]).map(({ name }) => name));
    if (this.lent.size !== lent.size || [...lent].some((name) => this.keeps(name)))
      for (const { alarm } of room.rivalsOf(this)) alarm.wake();

    // A line that is behind another of this process sets no marker, or each might wait for the other.
    const isBehind = watches.some(({ name }) => this.isKeptFrom(first, name));
    const maySetMarker = !isBehind && !this.isLeavingTheRest(standings);
    await Promise.all(
      watches.map(({ marker }, at) =>
        kept[at] && maySetMarker ? marker.make(this.sinceMs, forMs) : marker.drop(),
      ),
    );
  }

  private isLeavingTheRest(standings: readonly Standing[]): boolean {
    this.heldUpSince ??= performance.now();
    return leavesTheRest(standings, performance.now() - this.heldUpSince);
  }

  /** Serves the first waiter, and with it as many of the next as there is room for. */
  private async serveRound(first: Waiter, firstHits: readonly PolicyHit[]): Promise<void> {
    const { watches } = this;
    const refillsMs = watches.map((it, at) =>
      this.binds(firstHits[at]!) ? it.refillMsOf(firstHits[at]!) : Infinity,
    );
    const shareOf = (at: number): number => (this.hasWaited ? roundShareOf(refillsMs[at]!) : 1);
    const left = watches.map((it, at) => Math.min(it.room, Math.ceil(shareOf(at) * it.size)));
    const pauseMs = pauseMsOf(Math.min(...refillsMs));
    const takes: Promise<boolean>[] = [];
    let isShort = false;
    this.lent.clear();
    for (const waiter of this.waiters) {
      const hits = this.hitsOf(waiter);
      if (hits === undefined) continue;
      if (waiter !== first) {
        isShort = hits.some((hit, at) => this.binds(hit) && hit.cost > left[at]!);
        const isKept = hits.some((hit, at) => this.binds(hit) && this.isKeptFrom(waiter, watches[at]!.name));
        if (isShort || isKept || takes.length === MOST_IN_A_ROUND) break;
      }
      hits.forEach(({ cost }, at) => (left[at]! -= cost));
      takes.push(this.take(waiter, hits));
    }

    const [isServed] = await Promise.all(takes);
    if (isServed) {
      this.sinceMs = Date.now();
      this.stuckSince.clear();
      this.heldUpSince = undefined;
      await this.dropMarkers();
    }
    // A budget that refills fast has room for the first waiter at every look, and the rest are waiting all the same.
    if (isShort || !isServed) {
      this.hasWaited = true;
      return this.sleep(pauseMs);
    }
    if (this.hasWaited) await this.alarm.sleep(pauseMs);
  }

  /** Returns false if another has taken the room since the last look. */
  private async take(waiter: Waiter, hits: readonly PolicyHit[]): Promise<boolean> {
    const taken = hits.map((hit, at) => (this.binds(hit) ? this.watches[at]!.hitsToTake(hit) : [hit]));
    const reservation = new Reservation(this.room.limiter, waiter.work);
    try {
      await reservation.add(taken.flat());
      if (reservation.refusal === 'budget') return false;
      if (reservation.refusal !== undefined) throw storeUnavailable('it did not answer');
    } catch (error) {
      waiter.fail(error);
      return true;
    }
    const grants = hits.map((hit, at) => {
      const own = taken[at]![0]!;
      const decision = reservation.decisionOf(own);
      // A token bucket's hit may have been decided with a part of its burst set aside.
      const asideUnits = this.watches[at]!.sizeFor(hit) - this.watches[at]!.sizeFor(own);
      return { hit, decision: decision && { ...decision, remaining: decision.remaining + asideUnits } };
    });
    waiter.serve({ reservation, grants });
    return true;
  }

  private async sleep(ms: number): Promise<void> {
    for (const [waiter, errorOf] of this.impatient) waiter.fail(errorOf());
    await this.alarm.sleep(ms);
  }

  private async dropMarkers(): Promise<void> {
    await Promise.all(this.watches.map(({ marker }) => marker.drop()));
  }
}

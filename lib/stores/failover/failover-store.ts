import { inBackground } from '../../core/background.js';
import { coded, InternalError } from '../../core/codes.js';
import { messageOf, type Log } from '../../core/log.js';
import { RateLimitConfigError } from '../../core/validation.js';
import type { Signals } from '../../limiter/events.js';
import {
  DEFAULT_TIMEOUT_MS,
  NOBODY,
  passes,
  storeUnavailable,
  type GuardedStore,
  type MaybePromise,
  type Override,
  type OverridesAndBans,
  type PolicyHit,
  type Store,
  type StoreHost,
} from '../../limiter/store.js';
import { hasValues } from '../../limiter/values.js';
import type { Budget, Hit, Outcome } from '../../meters/hit.js';
import { meterOf } from '../../meters/meters.js';
import { decideInParts } from '../in-parts.js';
import { Deadline } from './deadline.js';
import { LocalCopy } from './local-copy.js';
import { Outages } from './outages.js';
import type { FailoverReceipt, Outcomes } from './receipt.js';
import { RefusalMemory } from './refusal-memory.js';
import { WriteBack } from './write-back.js';

const hasFigures = (outcome: Outcome | undefined): boolean =>
  outcome !== undefined &&
  Number.isFinite(outcome.limit + outcome.remaining + outcome.retryAfterMs + outcome.resetMs);

/** The local copy learns from each answer, so a fault in one would fall on other requests too. */
function checked(outcomes: Outcome[], hits: readonly Hit[]): Outcome[] {
  if (outcomes?.length === hits.length && outcomes.every(hasFigures)) return outcomes;
  throw new InternalError('it did not return one outcome for each hit, with numeric properties');
}

const PROBE: Budget = { name: 'probe', id: '@probe', windowMs: 1, stage: 'before-auth' };

const DEFAULT_MAX_LOCAL_BYTES = 64_000_000;

/** Opening and closing may take this long, or three deadlines. */
const LIFECYCLE_MS = 3000;
/** A listing may have to look at every key. */
const LISTING_MS = 60_000;

/**
 * Stands between the limiter and a shared store. It sends each call to the store, within the deadline, or to the
 * local copy, and answers repeated refusals itself.
 */
export class FailoverStore implements GuardedStore {
  readonly timeoutMs: number;
  readonly correct: GuardedStore['correct'];
  readonly meters: GuardedStore['meters'];
  readonly readSwitches: GuardedStore['readSwitches'];
  readonly writeSwitch: GuardedStore['writeSwitch'];
  readonly readBlocks: GuardedStore['readBlocks'];
  readonly writeBlock: GuardedStore['writeBlock'];
  readonly listOverridesAndBans: GuardedStore['listOverridesAndBans'];
  readonly readValues: GuardedStore['readValues'];
  readonly replaceValue: GuardedStore['replaceValue'];
  private readonly local: LocalCopy;
  private readonly writeBack: WriteBack;
  private readonly refusals = new RefusalMemory();
  private readonly deadline: Deadline;
  /** For the calls that no request waits for, whose latency is not reported. */
  private readonly quietDeadline: Deadline;
  private readonly listingDeadline = new Deadline(LISTING_MS);
  private readonly outages: Outages;
  private opening: Promise<void> | undefined;
  private isOpen = false;

  constructor(
    private readonly shared: Store,
    private readonly host: StoreHost,
    signals: Signals,
    private readonly log: Log,
  ) {
    this.timeoutMs = shared.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.correct = shared.correct && ((hit, receipt, units) => this.correctBoth(hit, receipt, units));
    this.deadline = new Deadline(this.timeoutMs, signals.storeLatenciesMs);
    this.quietDeadline = new Deadline(this.timeoutMs);
    this.meters = shared.meters;
    this.readSwitches = shared.readSwitches && (() => this.readShared(() => shared.readSwitches!()));
    this.writeSwitch =
      shared.writeSwitch && ((...args) => this.writeShared(() => shared.writeSwitch!(...args)));
    this.readBlocks = shared.readBlocks && (() => this.readShared(() => shared.readBlocks!()));
    this.writeBlock = shared.writeBlock && ((...args) => this.writeShared(() => shared.writeBlock!(...args)));
    this.listOverridesAndBans = shared.listOverridesAndBans && (() => this.list());
    if (hasValues(shared)) {
      this.readValues = (names) => this.readShared(() => shared.readValues(names));
      this.replaceValue = (...args) => this.readShared(() => shared.replaceValue(...args));
    }
    const shards = {
      timeoutMs: this.timeoutMs,
      of: (subject: string) => shared.shardOf?.(subject) ?? '',
      probe: (subject: string) => this.probe(subject),
      recovered: () => this.writeBack.outbox.resume(),
    };
    this.outages = new Outages(shards, signals, log);
    // While the shared store has the real counts, an eviction from the copy is no news.
    const evicted = (budget: Budget): void => (this.outages.isAny ? host.evicted(budget) : undefined);
    const { maxLocalBytes = DEFAULT_MAX_LOCAL_BYTES } = shared;
    this.local = new LocalCopy({ clock: host.clock, evicted }, maxLocalBytes);
    shared.rememberQuotas?.(maxLocalBytes);
    if (shared.serverMs !== undefined) host.clock.compareWith(() => shared.serverMs!());
    this.writeBack = new WriteBack(shared, this.outages, this.deadline, signals, log);
  }

  get available(): boolean {
    return this.outages.isClear;
  }

  get outbox(): GuardedStore['outbox'] {
    return this.writeBack.outbox;
  }

  /** Never fails: the app starts without its store. */
  open(): Promise<void> {
    return (this.opening ??= inBackground(async () => {
      try {
        await this.awaitLifecycle(() => this.shared.open?.());
        await this.probe(NOBODY);
      } catch (error) {
        this.outages.suspect(NOBODY, error)?.open(error);
      }
      this.isOpen = true;
    }));
  }

  async check(): Promise<void> {
    await this.open();
    if (this.outages.isAny) return;
    await this.probe(NOBODY).catch((error: unknown) => this.outages.suspect(NOBODY, error));
  }

  take(hits: readonly PolicyHit[]): MaybePromise<Outcomes> {
    if (!this.isOpen) return this.open().then(() => this.take(hits));
    const askedAt = this.host.clock.now();
    const early = this.refusals.recall(hits, askedAt) ?? this.decideInOutage('take', hits);
    if (early !== undefined) return early;

    let standIns: Outcomes | undefined;
    return this.deadline.call(
      () => this.shared.take(hits),
      (outcomes) => {
        if (!passes(hits, checked(outcomes, hits)))
          this.refusals.learn(hits, outcomes, askedAt, this.host.clock.now());
        return this.local.follow(hits, outcomes);
      },
      (error) => (standIns = this.fallBack('take', hits, error)),
      (outcomes) => this.writeBack.reconcile(hits, outcomes, standIns),
    );
  }

  remembersRefusal(hits: readonly PolicyHit[]): boolean {
    return hits.length > 0 && this.refusals.recall(hits, this.host.clock.now()) !== undefined;
  }

  peek(hits: readonly PolicyHit[]): MaybePromise<Outcomes> {
    if (!this.isOpen) return this.open().then(() => this.peek(hits));
    return (
      this.decideInOutage('peek', hits) ??
      this.deadline.call<Outcome[], Outcomes>(
        () => this.shared.peek(hits),
        (outcomes) => this.local.followPeek(hits, checked(outcomes, hits)),
        (error) => this.fallBack('peek', hits, error),
      )
    );
  }

  refund(hit: Hit, receipt: unknown): void {
    this.correctBoth(hit, receipt, 0);
  }

  receiptOf(hit: Hit): FailoverReceipt | undefined {
    return this.writeBack.receiptOf(hit);
  }

  async reset(hit: Hit): Promise<void> {
    await this.change((store) => store.reset(hit));
    this.refusals.changed(hit, this.host.clock.now());
    this.writeBack.backlog?.forget(hit);
  }

  async override(budget: Budget, subject: string, override: Override | undefined): Promise<void> {
    await this.change((store) => store.override(budget, subject, override));
    this.refusals.changed({ budget, subject }, this.host.clock.now());
  }

  async clear(): Promise<void> {
    this.writeBack.backlog?.clear();
    await this.change((store) => store.clear());
    this.refusals.forgetAll(this.host.clock.now());
  }

  async close(): Promise<void> {
    // Nothing opens after this.
    await (this.opening ??= Promise.resolve());
    this.isOpen = true;
    this.outages.close();
    await this.writeBack.close(this.timeoutMs);
    try {
      await this.awaitLifecycle(() => this.shared.close());
    } catch (error) {
      this.log.warn(
        coded('RL_STORE_UNAVAILABLE', `The rate-limit store did not close cleanly (${messageOf(error)}).`),
      );
    }
    this.deadline.close();
    this.quietDeadline.close();
    this.listingDeadline.close();
    this.local.close();
  }

  private async readShared<T>(read: () => MaybePromise<T>): Promise<T> {
    await this.open();
    const cause = this.outages.causeFor(NOBODY);
    if (cause !== undefined) throw storeUnavailable(cause);
    return this.quietDeadline.require(read);
  }

  private async writeShared(write: () => MaybePromise<void>): Promise<void> {
    await this.open();
    await this.deadline.require(write);
  }

  /** A server that is not allowed or not able to list is no outage. */
  private async list(): Promise<OverridesAndBans> {
    await this.open();
    return this.listingDeadline.call(
      () => this.shared.listOverridesAndBans!(),
      (listed) => listed,
      (error) => {
        throw error instanceof RateLimitConfigError ? error : storeUnavailable(messageOf(error));
      },
    );
  }

  private async awaitLifecycle(step: () => MaybePromise<void>): Promise<void> {
    const deadline = new Deadline(Math.max(LIFECYCLE_MS, 3 * this.timeoutMs));
    await deadline.require(step).finally(() => deadline.close());
  }

  /** Returns nothing if the shards of all the hits are up. */
  private decideInOutage(
    operation: 'take' | 'peek',
    hits: readonly PolicyHit[],
  ): MaybePromise<Outcomes> | undefined {
    if (!this.outages.isAny) return undefined;
    const causes = hits.map(({ subject }) => this.outages.causeFor(subject));
    if (causes.every((cause) => cause === undefined)) return undefined;
    if (!causes.includes(undefined)) return this.decideLocally(operation, hits, causes[0]!);
    const isUp = (hit: PolicyHit): boolean => causes[hits.indexOf(hit)] === undefined;
    if (operation === 'peek') return decideInParts(hits, isUp, (own) => this.peek(own), this);
    const refundAllowed = (): void => {
      for (const hit of hits) {
        const receipt = this.receiptOf(hit);
        if (receipt !== undefined) this.refund(hit, receipt);
      }
    };
    return decideInParts(hits, isUp, (own) => this.take(own), this).then(
      (outcomes) => {
        if (!passes(hits, outcomes)) refundAllowed();
        return outcomes;
      },
      (error: unknown) => {
        refundAllowed();
        throw error;
      },
    );
  }

  private decideLocally(operation: 'take' | 'peek', hits: readonly PolicyHit[], cause: string): Outcomes {
    const outcomes = this.local.decide(operation, hits, cause);
    if (operation === 'take') this.writeBack.decided(hits, outcomes);
    return outcomes;
  }

  private fallBack(operation: 'take' | 'peek', hits: readonly PolicyHit[], error: unknown): Outcomes {
    for (const { subject } of hits) this.outages.suspect(subject, error);
    this.outages.fellBack(error);
    return this.decideLocally(operation, hits, messageOf(error));
  }

  private async change(apply: (store: Store | LocalCopy) => MaybePromise<void>): Promise<void> {
    await this.open();
    await this.deadline.require(() => apply(this.shared));
    await apply(this.local);
  }

  private correctBoth(hit: Hit, receipt: unknown, units: number): void {
    const counted = receipt as FailoverReceipt;
    if (counted.units === units) return;
    const change = units - (counted.units ?? hit.cost);
    counted.units = units;
    if (change < 0 && !meterOf(hit.budget).isSlot) this.refusals.freed(hit, this.host.clock.now());
    this.local.correct(hit, counted, units);
    this.writeBack.correct(hit, counted, units, change);
  }

  /** It writes, since a server that is full or read-only still answers reads. */
  private probe(subject: string): Promise<unknown> {
    const hit = { budget: PROBE, subject, partition: '', limit: 1000, cost: 1, shadow: false };
    return this.deadline.require(async () => checked(await this.shared.take([hit]), [hit]));
  }
}

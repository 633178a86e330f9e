import { inBackground } from '../../core/background.js';
import { clearTimeout, setTimeout } from '../../core/timers.js';
import { configError } from '../../core/validation.js';
import type { Decision } from '../../limiter/decision.js';
import type { HitObserver, Work } from '../../limiter/events.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { PolicyHit } from '../../limiter/store.js';
import { hasValues } from '../../limiter/values.js';
import type { Outcome } from '../../meters/hit.js';
import { Call } from '../../pipeline/call.js';
import type { Feature, PipelineBuilder } from '../../pipeline/pipeline.js';
import type { Policy } from '../../policy/policy.js';
import { policiesOf, type Route } from '../../routes/route.js';
import { History } from './history.js';
import { Labels, type LabelFunction } from './labels.js';
import { Tally, type Traffic } from './tally.js';

const PUBLISH_MS = 10_000;

interface TrafficSettings {
  readonly policies: ReadonlyMap<string, Policy>;
  readonly traffic: boolean;
  readonly label?: LabelFunction | undefined;
}

/**
 * The busiest clients, and how much of their budgets requests found used. Each answer of the store has the count of the
 * whole fleet, so a process only tallies its own decisions, and publishes them a little later.
 */
export class TrafficRecorder implements Feature, HitObserver {
  /** Undefined if nothing is recorded. */
  private readonly history: History | undefined;
  private readonly labels: Labels | undefined;
  /** Maps the id of each recorded budget to that of its policy. The limiter's internal budgets are left out. */
  private readonly policyIds = new Map<string, string>();
  /** By the id of each budget. They all belong to one time slot. */
  private readonly tallies = new Map<string, Tally>();
  private slot = 0;
  /** The frozen time of a test's clock when the tallies began. That clock can jump to any slot. */
  private heldMs: number | undefined = undefined;
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    private readonly limiter: Limiter,
    private readonly settings: TrafficSettings,
  ) {
    const { store, clock, signals, notices } = limiter;
    if (!settings.traffic || !hasValues(store)) return;
    this.history = new History(store, clock);
    this.labels = settings.label && new Labels(settings.label, notices);
    for (const { id } of settings.policies.values()) this.policyIds.set(id, id);
    signals.observers.push(this);
  }

  attach(route: Route, pipeline: PipelineBuilder): void {
    for (const { id, declaredName } of policiesOf(route))
      this.policyIds.set(id, this.settings.policies.get(declaredName)?.id ?? id);
    if (this.labels && route.exemption === undefined) pipeline.add('afterAuth', 'charged', this.labels.step);
  }

  decided({ budget, cost }: PolicyHit, { receipt }: Outcome, decision: Decision, work: Work): void {
    if (this.limiter.clock.heldMs !== this.heldMs) this.handOver();
    const tally = this.tallies.get(budget.id) ?? this.startTally(budget.id);
    const client = tally?.count(decision, receipt === undefined ? 0 : cost);
    if (this.labels && client && client.label === undefined && work instanceof Call)
      this.labels.request(work, client);
  }

  /** A policy's traffic includes that of routes with their own limit under it. */
  async read(budget: Policy): Promise<Traffic> {
    if (this.history === undefined) {
      throw this.settings.traffic
        ? configError(
            'RL_STORE_UNSUPPORTED',
            'traffic() needs a store with readValues() and replaceValue(). Use memoryStore() or redisStore(), or add them to your own store.',
          )
        : configError(
            'RL_TRAFFIC_DISABLED',
            'traffic() has nothing to show, because the option traffic is false. Remove that option to record traffic.',
          );
    }
    await this.publish();
    return (await this.history.read(budget.id)).toTraffic();
  }

  /** Forgets what the store does not have yet. */
  clear(): void {
    this.tallies.clear();
    this.history?.clear();
  }

  close(): Promise<void> {
    this.isClosed = true;
    return this.publishQuietly();
  }

  private startTally(budgetId: string): Tally | undefined {
    if (this.isClosed || !this.policyIds.has(budgetId)) return undefined;
    if (this.tallies.size === 0) this.slot = this.history!.currentSlot;
    this.schedule();
    const tally = new Tally();
    this.tallies.set(budgetId, tally);
    return tally;
  }

  /** Passes the tallies on to the history. The next decision starts new ones. */
  private handOver(): void {
    for (const [budgetId, tally] of this.tallies) {
      for (const id of new Set([budgetId, this.policyIds.get(budgetId)!]))
        this.history!.add(id, this.slot, tally);
    }
    this.tallies.clear();
    this.heldMs = this.limiter.clock.heldMs;
  }

  /** There is a timer only while there is something to publish. */
  private schedule(): void {
    if (this.isClosed) return;
    this.timer ??= inBackground(() => setTimeout(() => void this.publishQuietly(), PUBLISH_MS).unref());
  }

  private async publish(): Promise<void> {
    if (this.history === undefined) return;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.handOver();
    try {
      await this.history.publish();
    } finally {
      if (!this.history.isPublished) this.schedule();
    }
  }

  /** The store's failures are reported by the calls that requests wait for. */
  private publishQuietly(): Promise<void> {
    return this.publish().catch(() => undefined);
  }
}

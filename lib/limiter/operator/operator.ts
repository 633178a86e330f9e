import { readIpRange } from '../../caller/ip-ranges.js';
import type { Coded } from '../../core/codes.js';
import {
  configError,
  invalid,
  optional,
  readDuration,
  readFlag,
  readOptions,
} from '../../core/validation.js';
import { readFactor } from '../../meters/amount.js';
import { readLimit, type Policy } from '../../policy/policy.js';
import type { RouteTable } from '../../routes/route-table.js';
import { blockNameOf, type Blocked } from '../blocks/block-list.js';
import type { SharedBlocks } from '../blocks/shared-blocks.js';
import type { Limiter } from '../limiter.js';
import { idOf, type NamedHits, type SubjectRef } from '../named-hits.js';
import type { SharedSwitches } from '../shared-switches.js';
import { limitSwitchOf, readEnforcement, type SwitchValue } from '../switches.js';
import { annotated, defined, readAnnotations } from './annotations.js';
import { budgetsOf, describeBudget, type NamedBudget } from './budgets.js';
import type { PlanBuckets } from './plan-buckets.js';
import { startupWarningOf } from './startup-warning.js';
import { amountOf, blockEntryOf, inOrder, subjectStateOf, switchStateOf } from './state.js';
import type { BanEntry, BlockEntry, ChangedEvent, PolicyDescription, RateLimitState } from './entries.js';
import type {
  BlockTarget,
  ClearOptions,
  ExpiryOptions,
  FactorOptions,
  MaintenanceOptions,
  NoteOptions,
  OverrideOptions,
  ResetOptions,
  SwitchOptions,
} from './options.js';

export interface OperatorParts {
  readonly settings: { readonly policies: ReadonlyMap<string, Policy>; readonly ipv6Prefix: number };
  readonly table: RouteTable;
  readonly limiter: Limiter;
  readonly namedHits: NamedHits;
  readonly sharedSwitches: SharedSwitches;
  readonly blocks: SharedBlocks;
  readonly planBuckets: PlanBuckets;
}

type AmountOptions = Partial<OverrideOptions & FactorOptions>;
type Change = Omit<ChangedEvent, 'type'>;

const TARGET = ['ip', 'policy', 'id', 'subject'] as const;
const EXPIRY = ['expiresInMs', 'note'] as const;
const AMOUNT = ['limit', 'factor', 'route', ...EXPIRY] as const;

function readAmount(caller: string, { limit, factor }: AmountOptions): { limit: number; factor?: number } {
  if (factor === undefined) return { limit: readLimit(limit, `${caller}: limit`) };
  if (limit === undefined) return { limit: 0, factor: readFactor(factor, `${caller}: factor`) };
  throw configError('RL_INVALID_OPTION', `${caller} has both limit and factor. Keep one.`);
}

/** The operator methods of `RateLimiter`. Each call checks all of its arguments before it changes anything. */
export class Operator {
  constructor(private readonly parts: OperatorParts) {}

  async block(given: BlockTarget, options: ExpiryOptions): Promise<void> {
    const caller = 'block()';
    const { untilMs, note } = this.annotationsIn(caller, readOptions(options, caller, EXPIRY));
    const target = this.readTarget(caller, given, TARGET);
    await this.parts.limiter.whenSwitchesAreCurrent();
    await this.parts.blocks.set(caller, blockNameOf(target), { untilMs, note });
    this.report({ action: 'block', ...blockEntryOf({ target, untilMs, note }), ...this.idIn(target, given) });
  }

  async unblock(given: BlockTarget | BlockEntry, options: NoteOptions): Promise<void> {
    const caller = 'unblock()';
    const { blocks, sharedSwitches } = this.parts;
    const { note } = this.annotationsIn(caller, readOptions(options, caller, ['note']));
    const target = this.readTarget(caller, given, [...TARGET, 'expiresAt', 'note']);
    const name = blockNameOf(target);
    if (!blocks.list.has(name)) await sharedSwitches.refresh();
    const wider = blocks.list.has(name) ? undefined : blocks.list.covering(target);
    if (wider !== undefined) {
      throw configError(
        'RL_WIDER_BLOCK',
        `${caller}: that client has no block of its own, but is covered by the block ${JSON.stringify(blockEntryOf({ target: wider.target }))}. ` +
          'Unblock that instead.',
      );
    }
    await blocks.set(caller, name, undefined);
    this.report({ action: 'unblock', ...blockEntryOf({ target, note }), ...this.idIn(target, given) });
  }

  async setOverride(policy: string, who: SubjectRef, options: AmountOptions): Promise<void> {
    const caller = 'setOverride()';
    const { store } = this.parts.limiter;
    const { budget, names } = this.budgetOf(caller, policy, readOptions(options, caller, AMOUNT).route);
    const subject = this.parts.namedHits.subjectOf(budget, who);
    const amount = readAmount(caller, options);
    const { expiresInMs, untilMs, note } = this.annotationsIn(caller, options);
    if ((amount.factor ?? note) !== undefined) this.requireListing(`${caller} with a factor or a note`);
    await store.override(budget, subject, { ...amount, expiresInMs, ...defined({ note }) });
    const terms = { ...amountOf(amount), ...annotated({ untilMs, note }) };
    this.report({ action: 'setOverride', ...names, subject, ...terms, ...idFor(budget, who) });
  }

  async clearOverride(policy: string, who: SubjectRef, options: ClearOptions): Promise<void> {
    const caller = 'clearOverride()';
    const { budget, names } = this.budgetOf(
      caller,
      policy,
      readOptions(options, caller, ['route', 'note']).route,
    );
    const subject = this.parts.namedHits.subjectOf(budget, who);
    const note = annotated(this.annotationsIn(caller, options));
    await this.parts.limiter.store.override(budget, subject, undefined);
    this.report({ action: 'clearOverride', ...names, subject, ...note, ...idFor(budget, who) });
  }

  async setLimit(policy: string, options: AmountOptions): Promise<void> {
    const caller = 'setLimit()';
    const { budget, names } = this.budgetOf(caller, policy, readOptions(options, caller, AMOUNT).route);
    const amount = amountOf(readAmount(caller, options));
    const { untilMs, note } = this.annotationsIn(caller, options);
    const change: Change = { action: 'setLimit', ...names, ...amount, ...annotated({ untilMs, note }) };
    await this.setEverywhere(limitSwitchOf(budget), { ...amount, untilMs, note }, change);
  }

  async clearLimit(policy: string, options: ClearOptions): Promise<void> {
    const caller = 'clearLimit()';
    const { budget, names } = this.budgetOf(
      caller,
      policy,
      readOptions(options, caller, ['route', 'note']).route,
    );
    const note = annotated(this.annotationsIn(caller, options));
    await this.setEverywhere(limitSwitchOf(budget), undefined, { action: 'clearLimit', ...names, ...note });
  }

  async reset(policy: string, who: SubjectRef, options: ResetOptions): Promise<void> {
    const caller = 'reset()';
    readOptions(options, caller, ['route', 'params', 'anchor', 'period', 'windowMs', 'note']);
    const { budget, names } = this.budgetOf(caller, policy, options.route);
    const note = annotated(this.annotationsIn(caller, options));
    const hits = await this.parts.planBuckets.all(caller, policy, who, options);
    for (const hit of hits) await this.parts.limiter.store.reset(hit);
    this.report({ action: 'reset', ...names, subject: hits[0]!.subject, ...note, ...idFor(budget, who) });
  }

  async liftBan(ban: BanEntry, options: NoteOptions): Promise<void> {
    const caller = 'reset()';
    const { namedHits, limiter, planBuckets } = this.parts;
    const { policy, route, subject, bucket } = ban;
    const { budget, names } = this.budgetOf(caller, policy, route);
    const note = annotated(this.annotationsIn(caller, readOptions(options, caller, ['note'])));
    // The entry does not say on which routes or in which period the subject has spent its budget.
    const isWhole = bucket === undefined && budget.per === 'subject' && budget.calendar === undefined;
    const hits = isWhole
      ? await planBuckets.all(caller, policy, { subject }, defined({ route }))
      : [namedHits.bannedBucketOf(caller, budget, { subject }, bucket)];
    for (const hit of hits) await limiter.store.reset(hit);
    this.report({ action: 'reset', ...names, subject: hits[0]!.subject, ...note });
  }

  setEnforcement(given: unknown, options: SwitchOptions): Promise<void> {
    const caller = 'setEnforcement()';
    readOptions(options, caller, ['everywhere', ...EXPIRY]);
    const mode = readEnforcement(given, `The argument of ${caller}`);
    return this.setSwitch('enforcement', { mode }, options, { action: 'setEnforcement', mode });
  }

  setMaintenance(given: unknown, options: MaintenanceOptions): Promise<void> {
    const caller = 'setMaintenance()';
    readOptions(options, caller, ['retryAfterMs', 'everywhere', ...EXPIRY]);
    const on = readFlag(given, `The first argument of ${caller}`);
    const retryAfterMs = optional(options.retryAfterMs, `${caller}: retryAfterMs`, readDuration);
    return this.setSwitch('maintenance', { on, retryAfterMs }, options, { action: 'setMaintenance', on });
  }

  async state(): Promise<RateLimitState> {
    const { limiter, sharedSwitches, blocks } = this.parts;
    this.requireListing('state()');
    // This comes first, since it finds an outage within the store's deadline.
    await sharedSwitches.refresh();
    const listed = await limiter.store.listOverridesAndBans!();
    const budgets = this.budgets();
    return {
      ...switchStateOf(limiter.switches, budgets),
      blocks: inOrder(blocks.list.inForce().map(blockEntryOf)),
      ...subjectStateOf(listed, budgets),
    };
  }

  policies(): PolicyDescription[] {
    const { planBuckets } = this.parts;
    return Array.from(this.budgets().values(), (it) => describeBudget(it, planBuckets.windowsOf(it.budget)));
  }

  startupWarning(): Coded | undefined {
    const { switches } = this.parts.limiter;
    return startupWarningOf(switchStateOf(switches, this.budgets()), switches.configured);
  }

  private budgets(): Map<string, NamedBudget> {
    return budgetsOf(this.parts.settings.policies.values(), this.parts.table.routes);
  }

  /** A route that has no budget of its own is left out of the names, since the change is not for it alone. */
  private budgetOf(caller: string, name: string, route: string | undefined): NamedBudget {
    const budget = this.parts.namedHits.budgetOf(caller, name, route);
    return route === undefined ? { budget, names: { policy: name } } : this.budgets().get(budget.id)!;
  }

  private annotationsIn(caller: string, options: ExpiryOptions): ReturnType<typeof readAnnotations> {
    return readAnnotations(caller, options, this.parts.limiter.clock);
  }

  private requireListing(caller: string): void {
    if (this.parts.limiter.store.listOverridesAndBans !== undefined) return;
    throw configError(
      'RL_STORE_UNSUPPORTED',
      `${caller} needs a store with listOverridesAndBans(), and this one lacks it. Add it to your store, or use memoryStore() or redisStore().`,
    );
  }

  private readTarget(
    caller: string,
    given: BlockTarget | BlockEntry,
    fields: readonly (keyof TargetFields)[],
  ): Blocked {
    const { namedHits, settings } = this.parts;
    const {
      ip,
      policy: name,
      id,
      subject,
    } = readOptions(given as TargetFields, `The target of ${caller}`, fields);
    const rangeOf = (text: unknown): Blocked => ({
      ip: readIpRange(text, `${caller}: ip`, settings.ipv6Prefix),
    });
    const named = [ip, id, subject].filter((it) => it !== undefined);
    if (named.length !== 1 || (name === undefined) === (ip === undefined)) {
      const expected = '{ ip }, { policy, id } or { policy, subject }';
      throw invalid(`The properties of the target of ${caller}`, expected, Object.keys(defined(given)));
    }
    if (name === undefined) return rangeOf(ip);
    const policy = namedHits.budgetOf(caller, name, undefined);
    if (policy.by === 'ip') return rangeOf(named[0]);
    return { policy, subject: namedHits.subjectOf(policy, subject === undefined ? id : { subject }) };
  }

  private idIn(target: Blocked, given: TargetFields): Pick<Change, 'id'> {
    return 'policy' in target ? idFor(target.policy, given.id) : {};
  }

  private setSwitch(name: string, value: SwitchValue, options: SwitchOptions, change: Change): Promise<void> {
    const { untilMs, note } = this.annotationsIn(`${change.action}()`, options);
    const everywhere = readFlag(options.everywhere ?? false, 'everywhere');
    const reported = { ...change, everywhere, ...annotated({ untilMs, note }) };
    if (everywhere) return this.setEverywhere(name, { ...value, untilMs, note }, reported);
    this.parts.limiter.switches.apply(name, { ...value, untilMs, note });
    this.report(reported);
    return Promise.resolve();
  }

  /** If the store fails, the change still applies to this process, and the event says so. */
  private setEverywhere(name: string, value: SwitchValue | undefined, change: Change): Promise<void> {
    const written = this.parts.sharedSwitches.set(name, value);
    written.then(
      () => this.report(change),
      () => this.report({ ...change, everywhere: false }),
    );
    return written;
  }

  private report({ id, ...change }: Change): void {
    const event = Object.defineProperty({ type: 'changed' as const, ...change }, 'id', { value: id });
    this.parts.limiter.signals.events.send(event);
  }
}

type TargetFields = BlockEntry & { readonly id?: SubjectRef };

const idFor = ({ by }: Policy, who: SubjectRef): Pick<Change, 'id'> =>
  by === 'bearer' ? {} : defined({ id: idOf(who) });

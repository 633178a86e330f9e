import cluster from 'node:cluster';
import type { Server } from 'node:http';
import { GraphqlDrivers, type MercuriusHost } from '../adapters/graphql/driver.js';
import { GUARDS_ONLY } from '../adapters/http/platforms.js';
import type { AppFilters } from '../adapters/nest/filters.js';
import { Reliances } from '../adapters/reliance.js';
import { ClientAddress } from '../caller/client-address.js';
import { Subjects } from '../caller/subjects.js';
import { Clock } from '../core/clock.js';
import { coded } from '../core/codes.js';
import { Notices, type Log } from '../core/log.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import { configError } from '../core/validation.js';
import { AdminRoutes } from '../features/admin-routes/index.js';
import { Blocks } from '../features/blocks/index.js';
import { LateCharges } from '../features/late-charges/index.js';
import { Logins } from '../features/logins/index.js';
import { maintenance } from '../features/maintenance/index.js';
import { Shedding } from '../features/shedding/index.js';
import { Thresholds } from '../features/thresholds/index.js';
import { TrafficRecorder } from '../features/traffic/index.js';
import { BlockList } from '../limiter/blocks/block-list.js';
import { SharedBlocks } from '../limiter/blocks/shared-blocks.js';
import { Signals } from '../limiter/events.js';
import { Hits } from '../limiter/hits.js';
import type { Limiter } from '../limiter/limiter.js';
import { NamedHits } from '../limiter/named-hits.js';
import { Operator } from '../limiter/operator/operator.js';
import { PlanBuckets } from '../limiter/operator/plan-buckets.js';
import { PlanWindows } from '../limiter/plan-windows.js';
import { SharedSwitches } from '../limiter/shared-switches.js';
import type { GuardedStore } from '../limiter/store.js';
import { Switches } from '../limiter/switches.js';
import { UnjudgedHits } from '../limiter/unjudged-hits.js';
import type { Budget } from '../meters/hit.js';
import { buildPipeline } from '../pipeline/builder.js';
import { HoldTimers } from '../pipeline/hold-timers.js';
import { ProxyWatch } from '../pipeline/proxy-watch.js';
import { RefusalSummary } from '../pipeline/refusal-summary.js';
import { Refusals } from '../pipeline/refusals.js';
import { Runner } from '../pipeline/runner.js';
import type { Policy } from '../policy/policy.js';
import { RouteTable } from '../routes/route-table.js';
import { policiesOf, type Handler } from '../routes/route.js';
import { createGuardedStore } from '../stores/guarded-store.js';
import { MemoryStore } from '../stores/memory/memory-store.js';
import { BatchedDocuments } from '../transports/graphql/batched-documents.js';
import { FieldCap } from '../transports/graphql/field-cap.js';
import { GraphqlFields } from '../transports/graphql/fields.js';
import { SocketDocuments } from '../transports/graphql/socket-documents.js';
import { Gate, type HttpFeature } from '../transports/http/gate.js';
import type { HttpHost } from '../transports/http/http-call.js';
import { RouteFinder } from '../transports/http/route-finder.js';
import { answerAtGate } from './filters.js';
import { httpError } from './http-error.js';
import type { Settings } from './options.js';
import { SharedInNest } from './shared-class.js';

function checkMeters(policies: Iterable<Policy>, store: GuardedStore): void {
  for (const { name, meter } of policies) {
    if (meter === undefined || store.meters?.includes(meter)) continue;
    throw configError(
      'RL_STORE_UNSUPPORTED',
      `Policy '${name}' needs the algorithm '${meter}', which the store does not list in its meters ` +
        'property. Use memoryStore() or redisStore(), or add the algorithm to your own store.',
    );
  }
}

/** Puts the parts of one app's limiter together. Nothing is shared between two apps in a process. */
@SharedInNest('Engine')
export class Engine implements HttpHost {
  readonly clock = new Clock();
  readonly signals = new Signals();
  readonly holdTimers = new HoldTimers();
  readonly store: GuardedStore;
  readonly limiter: Limiter;
  readonly sharedSwitches: SharedSwitches;
  readonly reliances: Reliances;
  readonly addresses: ClientAddress;
  readonly skip: Settings['skip'];
  readonly contract: Settings['contract'];
  readonly subjects: Subjects;
  readonly hits: Hits;
  readonly namedHits: NamedHits;
  readonly blocks: SharedBlocks;
  readonly planBuckets: PlanBuckets;
  readonly operator = new Operator(this);
  readonly logins: Logins;
  readonly shedding: Shedding;
  readonly traffic: TrafficRecorder;
  /** Where several have steps in one position, those run in this order. */
  readonly features: readonly HttpFeature[];
  readonly refusals: Refusals;
  readonly runner: Runner;
  /** Replaced when the app gets its HTTP adapter. */
  platform = GUARDS_ONLY;
  /** Set when the app starts. */
  graphql: GraphqlDrivers | undefined;
  private readonly summary: RefusalSummary;
  private readonly dryRunSummary: RefusalSummary;
  private ownGate: Gate | undefined;
  private fixedTable: RouteTable | undefined;

  constructor(
    readonly settings: Settings,
    readonly log: Log,
    private readonly discover: () => Handler[],
    readonly filters: AppFilters,
  ) {
    const { clock, signals } = this;
    const notices = new Notices(log);
    this.reliances = new Reliances(notices);
    const switches = new Switches(settings.enforcement, clock);
    const billedPolicies = [...settings.policies.values()].filter((it) => it.billing).map((it) => it.name);
    const host = { clock, billedPolicies, evicted: (budget: Budget) => this.evicted(budget) };
    const store = (this.store = createGuardedStore(
      settings.store,
      host,
      signals,
      log,
      () => this.table.placeIds,
    ));
    const isShared = !(store instanceof MemoryStore);
    this.sharedSwitches = new SharedSwitches(switches, isShared ? store : undefined, clock, log);
    const whenSwitchesAreCurrent = (): MaybePromise<void> => this.sharedSwitches.whenCurrent();
    const unjudged = new UnjudgedHits(clock);
    const limiter = (this.limiter = {
      clock,
      store,
      switches,
      signals,
      notices,
      unjudged,
      whenSwitchesAreCurrent,
    });
    const blockList = new BlockList(settings.policies, clock);
    this.blocks = new SharedBlocks(blockList, isShared ? store : undefined, this.sharedSwitches);

    this.addresses = new ClientAddress(settings, (request) => this.platform.addressOf(request), notices);
    this.skip = settings.skip;
    this.contract = settings.contract;
    const subjects = (this.subjects = new Subjects(settings, notices));
    const windows = new PlanWindows(this.sharedSwitches);
    const hits = (this.hits = new Hits(limiter, subjects, windows));
    this.namedHits = new NamedHits(settings.policies, () => this.table, limiter, subjects, hits);
    this.planBuckets = new PlanBuckets(limiter, this.namedHits, windows);
    this.summary = new RefusalSummary(log);
    this.dryRunSummary = new RefusalSummary(log, 'Would have refused');
    signals.dryRunRefusals.listen((decision) => this.dryRunSummary.addDecision(decision));
    const refusals = (this.refusals = new Refusals(
      settings.contract,
      this.summary,
      new ProxyWatch(this.addresses.advice, signals, log),
    ));

    const features = (this.features = [
      new AdminRoutes(limiter, hits, this.summary),
      new Blocks(blockList, this, refusals),
      new LateCharges(this),
      (this.logins = new Logins(limiter, hits, settings, { isShared, httpError })),
      maintenance(switches, refusals),
      (this.shedding = new Shedding(settings.capacity, limiter, refusals, log)),
      (this.traffic = new TrafficRecorder(limiter, settings)),
      new Thresholds(limiter, settings.policies),
    ]);
    const parts = { hits, refusals, features, sharedSwitches: isShared ? this.sharedSwitches : undefined };
    this.runner = new Runner((route) => buildPipeline(route, parts), refusals);
  }

  /** Until the app starts, its prefix and versioning may change, and the table is worked out afresh. */
  get table(): RouteTable {
    return this.fixedTable ?? new RouteTable(this.discover(), this.settings);
  }

  /** It is made when the app starts, and has its adapter and its routes. */
  get gate(): Gate {
    return (this.ownGate ??= new Gate(
      this,
      new RouteFinder(this.platform, this.table),
      answerAtGate(this.filters, this.reliances),
    ));
  }

  mountGate(server: Server | undefined): void {
    this.gate.mount(server, this.settings.gate);
    for (const feature of this.features) feature.mount?.(this.gate, server);
  }

  /** Fixes the routes as they are now, and builds their pipelines. A gate that was made for earlier ones is let go. */
  fixTable(): RouteTable {
    const table = (this.fixedTable = new RouteTable(this.discover(), this.settings));
    this.ownGate = undefined;
    checkMeters([...this.settings.policies.values(), ...table.routes.flatMap(policiesOf)], this.store);
    for (const route of table.routes) this.runner.add(route);
    return table;
  }

  limitGraphql(mercurius: MercuriusHost | undefined): GraphqlDrivers {
    const { gate, table, settings, limiter } = this;
    const routes = table.routes.filter(
      ({ handler }) => handler?.kind === 'field' || handler?.kind === 'subscription',
    );
    const documents = new SocketDocuments(this, table);
    return (this.graphql = new GraphqlDrivers({
      routes,
      documents,
      batches: new BatchedDocuments(routes, gate),
      mercurius,
      fields: new GraphqlFields(this, gate, documents),
      cap: new FieldCap(routes, settings.maxGraphqlFields, limiter.switches),
    }));
  }

  async open(): Promise<void> {
    // PM2 numbers the instances of an app, also where it forks them without node:cluster.
    const isOneOfSeveral = cluster.isWorker || (process.env.pm_id && process.env.NODE_APP_INSTANCE);
    if (isOneOfSeveral && this.store instanceof MemoryStore) {
      this.log.warn(
        coded(
          'RL_STORE_NOT_SHARED',
          'This process is a worker of a cluster or of PM2, and counts in its own memory: with N ' +
            'workers, a client gets N times each limit. To share the counts, set store: ' +
            "redisStore('redis://…').",
        ),
      );
    }
    const quota = [...this.settings.policies.values()].find(({ meter }) => meter === 'quota');
    if (quota !== undefined && this.store instanceof MemoryStore && process.env.NODE_ENV === 'production') {
      this.log.warn(
        coded(
          'RL_QUOTA_NOT_PERSISTED',
          `Policy '${quota.name}' keeps its quotas in memory, so they reset whenever this process ` +
            "restarts. To keep them, set store: redisStore('redis://…').",
        ),
      );
    }
    await this.store.open?.();
    await this.sharedSwitches.whenCurrent();
    const warning = this.operator.startupWarning();
    if (warning !== undefined) this.log.warn(warning);
  }

  async close(): Promise<void> {
    this.sharedSwitches.close();
    await Promise.all(this.features.map(async (feature) => feature.close?.()));
    this.holdTimers.close();
    this.summary.close();
    this.dryRunSummary.close();
    await this.store.close();
  }

  private evicted({ name }: Budget): void {
    if (this.signals.events.active) this.signals.events.send({ type: 'evicted', policy: name });
    this.limiter.notices.warn(
      coded(
        'RL_MEMORY_STORE_FULL',
        'The memory store is full, and evicts its least used counts early. If this is normal traffic, ' +
          'raise memoryStore({ maxKeys, maxBytes }) or use redisStore().',
      ),
    );
  }
}

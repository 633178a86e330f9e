import cluster from 'node:cluster';
import { GUARDS_ONLY } from '../adapters/http/platforms.js';
import { ClientAddress } from '../caller/client-address.js';
import { ProxyWatch } from '../caller/proxy-watch.js';
import { Subjects } from '../caller/subjects.js';
import { choices } from '../contracts/x-rate-limit.js';
import { Clock } from '../core/clock.js';
import { RateLimitConfigError } from '../core/validation.js';
import { GraphqlFields } from '../graphql/fields.js';
import { CredentialSubjects } from '../limiter/credential-subjects.js';
import type { IsBetter } from '../limiter/decision.js';
import { Signals, type Log } from '../limiter/events.js';
import { Limiter } from '../limiter/limiter.js';
import { Notices } from '../limiter/notices.js';
import { SharedSwitches } from '../limiter/shared-switches.js';
import type { GuardedStore } from '../limiter/store.js';
import { Switches } from '../limiter/switches.js';
import type { Budget } from '../meters/hit.js';
import type { Policy } from '../policy/policy.js';
import { ExhaustedCallers } from '../request/exhausted-callers.js';
import { Gate, type Answer } from '../request/gate.js';
import { HitBuilder } from '../request/hit-builder.js';
import { RouteFinder } from '../request/route-finder.js';
import { RouteTable } from '../routes/route-table.js';
import { policiesOf, type Handler } from '../routes/route.js';
import { createGuardedStore } from '../stores/guarded-store.js';
import { isMemoryFactory, MemoryStore } from '../stores/memory/memory-store.js';
import type { Settings } from './options.js';

function checkMeters(policies: Iterable<Policy>, store: GuardedStore): void {
  for (const { name, meter } of policies) {
    if (meter === undefined || store.meters?.includes(meter)) continue;
    throw new RateLimitConfigError(
      `Policy '${name}' needs the meter '${meter}', which is not among the store's meters. ` +
        'Use memoryStore() or redisStore(), or add the meter to your own store.',
    );
  }
}

/** The parts of one app's limiter, put together. Nothing is shared between two apps in a process. */
export class Engine {
  readonly clock = new Clock();
  readonly signals = new Signals();
  readonly exhausted = new ExhaustedCallers();
  readonly routeFinder = new RouteFinder(this);
  readonly notices: Notices;
  readonly store: GuardedStore;
  /** The store, if it is in this process's memory and no code of the app's can reach it. */
  readonly privateStore: MemoryStore | undefined;
  readonly choosePair: IsBetter | undefined;
  readonly limiter: Limiter;
  readonly sharedSwitches: SharedSwitches;
  readonly addresses: ClientAddress;
  readonly proxyWatch: ProxyWatch;
  readonly subjects: Subjects;
  readonly hitBuilder: HitBuilder;
  readonly gate: Gate;
  readonly graphql: GraphqlFields;
  /** Replaced when the app gets its HTTP adapter. */
  platform = GUARDS_ONLY;
  /** A socket can outlive the app. What it owes is then dropped, since a hit would start the store's timers again. */
  isClosed = false;
  private readonly credentialSubjects: CredentialSubjects;
  private fixedTable: RouteTable | undefined;

  constructor(
    readonly settings: Settings,
    readonly log: Log,
    private readonly discover: () => Handler[],
    answer: Answer,
  ) {
    this.notices = new Notices(log);
    const host = { clock: this.clock, evicted: (budget: Budget) => this.evicted(budget) };
    this.store = createGuardedStore(settings.store, host, this.signals, log);
    this.privateStore = isMemoryFactory(settings.store) ? (this.store as MemoryStore) : undefined;
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it is not called
    this.choosePair = choices.get(settings.contract.headers);
    this.credentialSubjects = new CredentialSubjects(
      this.privateStore !== undefined,
      this.choosePair === undefined,
    );
    const switches = new Switches(settings.enforcement, this.clock);
    this.sharedSwitches = new SharedSwitches(
      switches,
      this.store instanceof MemoryStore ? undefined : this.store,
      log,
    );
    this.limiter = new Limiter(
      this.store,
      switches,
      this.signals,
      log,
      settings.maxInFlight,
      this.credentialSubjects,
    );
    this.addresses = new ClientAddress(settings, this);
    this.proxyWatch = new ProxyWatch(this.signals, log);
    this.subjects = new Subjects(settings, this.credentialSubjects, this.notices);
    this.hitBuilder = new HitBuilder(this.subjects, this.limiter, this.clock, this.notices);
    this.gate = new Gate(this, settings.gate === 'manual', answer);
    this.graphql = new GraphqlFields(this);
  }

  /** Until the app starts, its prefix and versioning may change, and the table is worked out afresh. */
  get table(): RouteTable {
    return this.fixedTable ?? new RouteTable(this.discover(), this.settings);
  }

  fixTable(): RouteTable {
    const table = (this.fixedTable = this.table);
    checkMeters([...this.settings.policies.values(), ...table.routes.flatMap(policiesOf)], this.store);
    return table;
  }

  async open(): Promise<void> {
    // PM2 numbers the instances of an app, also where it forks them without node:cluster.
    const isOneOfSeveral = cluster.isWorker || (process.env.pm_id && process.env.NODE_APP_INSTANCE);
    if (isOneOfSeveral && this.store instanceof MemoryStore) {
      this.log.warn(
        'This process is a worker of a cluster or of PM2, and counts in its own memory: with N workers, a caller ' +
          "gets N times each limit. To share the counts, set store: redisStore('redis://…').",
      );
    }
    await this.store.open?.();
    await this.sharedSwitches.follow();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.sharedSwitches.close();
    this.gate.close();
    this.credentialSubjects.close();
    await this.store.close();
  }

  private evicted({ name }: Budget): void {
    if (this.signals.events.active) this.signals.events.send({ type: 'evicted', policy: name });
    this.notices.warn(
      'The memory store is full, and forgets its least used buckets early. ' +
        'If this is ordinary traffic, raise memoryStore({ maxKeys, maxBytes }) or use redisStore().',
    );
  }
}

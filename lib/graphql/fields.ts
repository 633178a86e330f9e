import { Call, type CallHost } from '../request/call.js';
import { statusOf } from '../request/error-status.js';
import type { Gate } from '../request/gate.js';
import { rawRequestOf, type HttpRequest } from '../core/http.js';
import { FastifyPlatform } from '../adapters/http/fastify.js';
import type { Notices } from '../limiter/notices.js';
import type { Policy } from '../policy/policy.js';
import type { RouteTable } from '../routes/route-table.js';
import { policiesOf, type Route } from '../routes/route.js';
import { asSeenIn, linkingRequest, requestOf, type Context } from './context.js';
import { rootFields, type Definition, type Document } from './documents.js';
import type { FieldCap } from './field-cap.js';
import { sharingRefusals } from './refused-aliases.js';
import { wrapField, type Info, type Resolver, type Schema } from './schema.js';
import { Connections } from './socket-documents.js';
import { countingGraphqlWs, type GraphqlWsHooks } from '../adapters/graphql/graphql-ws.js';
import { countMercuriusSockets, type Fastify } from '../adapters/graphql/mercurius.js';
import { countingOperations, type OnOperation } from '../adapters/graphql/subscriptions-transport-ws.js';

type Transport =
  { context?: unknown; onSubscribe?: GraphqlWsHooks['onSubscribe']; onOperation?: OnOperation } | boolean;

/** What Nest's GraphQL module starts its driver with. */
export interface DriverOptions {
  readonly schema?: Schema;
  context?: unknown;
  validationRules?: unknown[] | ((...args: unknown[]) => unknown[]);
  subscriptions?: { 'graphql-ws'?: Transport; 'subscriptions-transport-ws'?: Transport };
  readonly installSubscriptionHandlers?: boolean;
  /** Mercurius's counterpart of `subscriptions`. */
  readonly subscription?: unknown;
  readonly path?: string;
}

/** For a resolver that the app runs by itself, or that a driver runs with no request in reach. */
const NOBODY = { method: 'POST', url: '', headers: {}, socket: {} } as HttpRequest;

/** Makes each root field a call of its own. */
export class GraphqlFields {
  /** By the `info` that a field's guards and its resolver share. */
  private readonly calls = new WeakMap<Info, Call>();
  /** The contexts of operations that had too many fields. */
  private readonly oversize = new WeakMap<object, Error>();
  private readonly introspecting = new WeakMap<Definition, boolean>();
  private readonly connections: Connections;

  constructor(
    private readonly host: CallHost & {
      readonly gate: Gate;
      readonly isClosed: boolean;
      readonly notices: Notices;
      readonly table: RouteTable;
    },
  ) {
    this.connections = new Connections(host);
  }

  /**
   * The options with which a driver links each context to its request, caps documents and reports fields' ends.
   * `app` is the HTTP framework's instance.
   */
  instrument(options: DriverOptions, routes: readonly Route[], cap: FieldCap, app: unknown): DriverOptions {
    if (options.schema) for (const route of routes) this.wrapResolver(options.schema, route);
    const { context, validationRules = [], subscriptions: transports } = options;
    const result = {
      ...options,
      context: linkingRequest(context),
      validationRules: Array.isArray(validationRules)
        ? [...validationRules, cap.rule]
        : (...args: unknown[]) => [...validationRules(...args), cap.rule],
    };
    if (options.subscription && this.host.platform instanceof FastifyPlatform) {
      countMercuriusSockets(app as Fastify, options.path ?? '/graphql', cap, (raw, url) => {
        const request = this.host.gate.find(raw)?.call.request;
        return request && this.host.platform.currentPath(request) === url
          ? this.connections.of(request)
          : undefined;
      });
    }
    if (!transports) return result;
    const { 'graphql-ws': current, 'subscriptions-transport-ws': legacy } = transports;
    const own = (transport: Transport): Exclude<Transport, boolean> => ({ ...(transport as object) });
    result.subscriptions = { ...transports };
    if (current) {
      const linked = this.capping(linkingRequest(own(current).context ?? context), cap);
      const plain = { onSubscribe: own(current).onSubscribe, context: linked };
      const hooks = options.schema ? countingGraphqlWs(plain, options.schema, this.connections) : plain;
      result.subscriptions['graphql-ws'] = { ...own(current), ...hooks };
    }
    if (legacy) {
      const onOperation = countingOperations(own(legacy).onOperation, cap, this.connections);
      result.subscriptions['subscriptions-transport-ws'] = { ...own(legacy), onOperation };
    }
    return result;
  }

  /** The call for a field, from its resolver's arguments. */
  callOf([, , context, info]: [unknown, unknown, Context | undefined, Info]): Call {
    const oversize = context && this.oversize.get(context);
    if (oversize) throw oversize;
    const request = requestOf(context) ?? this.nobody();
    const owner = this.ownerOf(request);
    // Introspection reaches no guard, so a document that has any is charged for it as if it had no field.
    if (owner !== undefined && !owner.reached && !this.introspects(info)) {
      owner.reached = true;
      owner.release();
    }
    const documents = owner === undefined ? this.connections.find(request) : undefined;
    if (documents !== undefined && info.path.prev === undefined && !this.introspects(info))
      documents.reached(info);
    const call = new Call(this.host, asSeenIn(context, owner?.request ?? request), owner?.response, owner);
    this.calls.set(info, call);
    if (owner !== undefined) (owner.fields ??= []).push(call);
    return call;
  }

  private nobody(): HttpRequest {
    this.host.notices.error(
      'A resolver ran with no request in its context, and all such calls share one budget. Put the request ' +
        "in the context as `req`, or exempt these calls with skip: (request) => request.url === ''.",
    );
    return NOBODY;
  }

  private introspects({ operation, fragments }: Info): boolean {
    if (!this.introspecting.has(operation)) {
      const names = rootFields(operation, (name) => fragments[name]).map(({ name }) => name!.value);
      this.introspecting.set(operation, names.includes('__schema') || names.includes('__type'));
    }
    return this.introspecting.get(operation)!;
  }

  /** Under Nest 11, graphql-ws takes no validation rule. It does show the `context` option what it is about to run. */
  private capping(context: (...args: unknown[]) => Promise<unknown>, cap: FieldCap): typeof context {
    return async (...args) => {
      const made = (await context(...args)) as object;
      const execution = args.at(-1) as { document: Document };
      const document = cap.cutDown(execution.document);
      if (document === undefined) return made;
      execution.document = document;
      const refused = { ...made };
      this.oversize.set(refused, cap.error());
      return refused;
    };
  }

  private wrapResolver(schema: Schema, route: Route): void {
    if (route.exemption !== undefined) return;
    const isSubscription = route.handler?.kind === 'subscription';
    if (this.needsEnd(route)) wrapField(schema, route, (resolve) => this.ending(resolve, isSubscription));
    const isRefused = (info: Info): boolean => this.calls.get(info)?.reservation.refusal !== undefined;
    if (!isSubscription) wrapField(schema, route, (resolve) => sharingRefusals(resolve, schema, isRefused));
  }

  private needsEnd(route: Route): boolean {
    const ends = ({ countIf, meter }: Policy): boolean => countIf !== undefined || meter === 'concurrency';
    return this.host.limiter.maxInFlight !== undefined || policiesOf(route).some(ends);
  }

  /** The schema's own function is the one place that sees a field end, whether a guard or the resolver ends it. */
  private ending(resolve: Resolver, isSubscription: boolean): Resolver {
    return (...args) => {
      const end = (status: number): void => this.calls.get(args[3])?.end(status);
      const run = async (): Promise<unknown> => {
        try {
          const result = await resolve(...args);
          if (isSubscription && !(result instanceof Error))
            return untilDone(result as AsyncIterable<unknown>, end);
          end(result instanceof Error ? statusOf(result) : 200);
          return result;
        } catch (error) {
          end(statusOf(error));
          throw error;
        }
      };
      const request = requestOf(args[2] as Context);
      const lifetime = request && this.ownerOf(request)?.lifetime;
      return lifetime === undefined ? run() : lifetime.during(run, 'later');
    };
  }

  private ownerOf(request: HttpRequest): Call | undefined {
    return (rawRequestOf(request) as { upgrade?: boolean }).upgrade
      ? undefined
      : this.host.gate.find(request)?.call;
  }
}

/** A subscription's events. It has started well, and is under way until they end or its client leaves. */
function untilDone(
  events: AsyncIterable<unknown>,
  end: (status: number) => void,
): AsyncIterableIterator<unknown> {
  const iterator = events[Symbol.asyncIterator]();
  return {
    [Symbol.asyncIterator]() {
      return this;
    },
    async next() {
      const step = await Promise.resolve(iterator.next()).catch(
        (error: unknown) => (end(200), Promise.reject(error as Error)),
      );
      if (step.done) end(200);
      return step;
    },
    async return(value) {
      end(200);
      return (await iterator.return?.(value)) ?? { done: true, value: undefined };
    },
  };
}

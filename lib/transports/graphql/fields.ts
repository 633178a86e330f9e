import { coded } from '../../core/codes.js';
import type { HttpRequest } from '../../core/http.js';
import type { Call, CallHost } from '../../pipeline/call.js';
import { statusOf } from '../../pipeline/error-status.js';
import type { Gate } from '../http/gate.js';
import { isUpgrade } from '../websocket/messages.js';
import { FREE, type Route } from '../../routes/route.js';
import { rootFields, type Definition } from './documents.js';
import { FieldCall } from './field-call.js';
import { sharingRefusals, type RefusalReach } from './refused-aliases.js';
import { wrapField, type Info, type Resolver, type Schema } from './schema.js';
import type { SocketDocuments } from './socket-documents.js';

/** For a resolver that the app runs by itself, or that a driver runs with no request available. */
const NOBODY = { method: 'POST', url: '', headers: {}, socket: {} } as HttpRequest;

/** Makes each root field a `Call` of its own. */
export class GraphqlFields {
  /** By the `info` that a field's guards and its resolver share. */
  private readonly fields = new WeakMap<Info, Call>();
  private readonly introspecting = new WeakMap<Definition, boolean>();

  constructor(
    private readonly calls: CallHost,
    private readonly gate: Gate,
    private readonly documents: SocketDocuments,
  ) {}

  /** The `Call` for a field of `found`. `asSeen` gives that request as the app's guards and functions know it. */
  callOf(
    args: unknown,
    info: Info,
    found: HttpRequest | undefined,
    asSeen: (request: HttpRequest) => HttpRequest,
  ): Call {
    const request = found ?? this.nobody();
    const owner = isUpgrade(request) ? undefined : this.gate.find(request);
    const call = new FieldCall(this.calls, asSeen(owner?.request ?? request), owner, args);
    this.fields.set(info, call);
    // Introspection reaches no guard, so a document that has any is charged for it as if it had no field.
    if (found === undefined || this.introspects(info)) return call;
    if (owner === undefined) this.documents.handOver(request, info, call);
    else if (!owner.isGuarded) void owner.reach('beforeAuth', FREE.route, undefined);
    return call;
  }

  /** Has the schema tell when a field ends, and answer the aliases of a refused one. */
  watch(schema: Schema, route: Route): void {
    if (route.exemption !== undefined) return;
    const isSubscription = route.handler?.kind === 'subscription';
    if (route.needsEnd) wrapField(schema, route, (resolve) => this.ending(resolve, route));
    const reachOf = (info: Info): RefusalReach | undefined => refusalReachOf(this.fields.get(info));
    if (!isSubscription) wrapField(schema, route, (resolve) => sharingRefusals(resolve, schema, reachOf));
  }

  private nobody(): HttpRequest {
    this.calls.limiter.notices.error(
      coded(
        'RL_NO_GRAPHQL_REQUEST',
        'A resolver ran with no request in its context, so all such calls share one rate limit. Put the ' +
          'request in the context as `req`, or exempt these calls with skip: (request) => request.url === ' +
          "''.",
      ),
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

  /** The schema's own function is the one place that sees a field end, whether a guard or the resolver ends it. */
  private ending(resolve: Resolver, { handler }: Route): Resolver {
    return async (...args) => {
      const end = (status: number): void => this.fields.get(args[3])?.ending.responseOver(status);
      try {
        const result = await resolve(...args);
        if (handler?.kind === 'subscription' && !(result instanceof Error))
          return untilDone(result as AsyncIterable<unknown>, end);
        end(result instanceof Error ? statusOf(result) : 200);
        return result;
      } catch (error) {
        end(statusOf(error));
        throw error;
      }
    };
  }
}

/** A key may read a field's arguments, and so may the guard that finds its user. */
function refusalReachOf(call: Call | undefined): RefusalReach | undefined {
  if (call?.phase !== 'refused') return undefined;
  const mayReadArguments =
    call.point !== 'beforeAuth' || call.route.beforeAuth.some(({ by }) => by === 'key');
  return mayReadArguments ? 'these arguments' : 'any arguments';
}

/** A subscription's events. It has started successfully, and is active until they end or its client leaves. */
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
      try {
        const step = await iterator.next();
        if (step.done) end(200);
        return step;
      } catch (error) {
        end(200);
        throw error;
      }
    },
    async return(value) {
      end(200);
      return (await iterator.return?.(value)) ?? { done: true, value: undefined };
    },
  };
}

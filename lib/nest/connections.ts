import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { SHOWS_HANDSHAKE, showsServer } from '../adapters/nest/gateways.js';
import { rely } from '../adapters/reliance.js';
import type { Attempt, Denial } from '../adapters/sockets/door.js';
import { SocketServers } from '../adapters/nest/socket-servers.js';
import { coded } from '../core/codes.js';
import type { HttpRequest } from '../core/http.js';
import { configError } from '../core/validation.js';
import { errorPropertiesOf } from '../transports/graphql/refusal-error.js';
import { Call, type CallHost, type MaybeRefusal } from '../pipeline/call.js';
import { messageRequest, type SocketClient } from '../transports/websocket/messages.js';
import type { RouteTable } from '../routes/route-table.js';
import { policiesOf, type Handler, type Route } from '../routes/route.js';
import type { Engine } from './engine.js';

const FAILED = { status: 'error', statusCode: 500, message: 'Internal server error' };

const routeOf = (table: RouteTable, { type, callbacks }: Handler): Route =>
  table.ofHandler(type, callbacks[0]!)![0]!;

/** One client's connection, as it passes the limits of the gateways on its server. It ends when the connection does. */
class Connection implements Attempt {
  private readonly calls: Call[] = [];
  /** Those that had a token limit and no user for it. */
  private anonymous: Call[] = [];

  constructor(
    private readonly parts: CallHost,
    private readonly routes: readonly Route[],
    private readonly client: SocketClient,
    private readonly handshake: HttpRequest | undefined,
  ) {}

  beforeAuth(): Promise<Denial | undefined> {
    return this.decide((route) => {
      rely(this.handshake, SHOWS_HANDSHAKE);
      const call = new Call(this.parts, messageRequest(this.handshake, this.client, undefined));
      this.calls.push(call);
      return call.reach('beforeAuth', route, undefined);
    });
  }

  async afterAuth(): Promise<Denial | undefined> {
    const denial = await this.decide((route, index) =>
      this.calls[index]!.reach('afterAuth', route, undefined),
    );
    this.anonymous = this.calls.filter((call) => hasUser(call) === false);
    return denial;
  }

  end(): void {
    for (const call of this.calls) call.ending.responseOver(undefined);
    for (const { routeName } of this.anonymous.filter(hasUser)) {
      this.parts.limiter.notices.warn(
        coded(
          'RL_CONNECTION_NOT_LIMITED',
          `A client of ${routeName} was authenticated only after it had connected, so no token limit ` +
            "applied to its connection. Authenticate in ws's verifyClient or in a socket.io middleware.",
        ),
      );
    }
  }

  private async decide(step: (route: Route, index: number) => MaybeRefusal): Promise<Denial | undefined> {
    try {
      for (const [index, route] of this.routes.entries()) {
        const refusal = await step(route, index);
        if (refusal === undefined) continue;
        // What the other gateways have admitted was for the same connection.
        for (const call of this.calls) if (call.phase !== 'refused') call.reservation.cancel();
        const { message, extensions } = errorPropertiesOf(refusal);
        return { ...extensions, ...FAILED, statusCode: refusal.refusal.status, message };
      }
      return undefined;
    } catch (error) {
      this.parts.limiter.notices.failure(
        coded('RL_CALLBACK_FAILED', 'A connection was closed because checking its limit threw an error'),
        error,
      );
      return FAILED;
    }
  }
}

/** Undefined if the request has no token limit, or if the app's function cannot tell. */
function hasUser(call: Call): boolean | undefined {
  const policy = call.route.afterAuth.find(({ by }) => by === 'token');
  try {
    return policy && call.idOf(policy) !== undefined;
  } catch {
    return undefined;
  }
}

/**
 * Enforces the decorators on `handleConnection`.
 *
 * On socket.io, joining the namespace is what counts. The IP limit runs before the app's middleware, and the token
 * limit after it. A transport that joins no namespace lasts until `connectTimeout`. If a user-supplied function
 * throws, the client gets a 500, and on ws the close code 1011.
 */
export class ConnectionLimits {
  private readonly guarded = new Map<Handler, () => void>();

  /** Nest connects gateways before any hook of a module runs, so this is done as the module is made. */
  constructor(
    private readonly handlers: readonly Handler[],
    private readonly engine: Engine,
    modules: ModulesContainer,
    config: ApplicationConfig,
  ) {
    if (handlers.length === 0) return;
    const servers = new SocketServers((ofServer) => (client, handshake) => {
      // Gateways that inherit one method have its limits once.
      const byPlace = new Map(Array.from(ofServer, (handler) => [handler.places[0], handler]));
      const routes = Array.from(byPlace.values(), (handler) => routeOf(engine.table, handler));
      return new Connection(engine, routes, client, handshake);
    });
    servers.guard(handlers, modules, config, (handler) => this.guarded.get(handler)?.());
  }

  /** Call it before Nest connects the gateways. Throws at startup for a limit that will not be enforced. */
  check(table: RouteTable): void {
    for (const handler of this.handlers) {
      this.guarded.set(handler, this.engine.reliances.expectCall(showsServer(handler.type)));
      const judged = policiesOf(routeOf(table, handler)).find(({ countIf }) => countIf !== undefined);
      if (judged === undefined) continue;
      throw configError(
        'RL_CONNECTION_NOT_LIMITED',
        `Policy '${judged.declaredName}' cannot be enforced on ${handler.type.name}.handleConnection: it has countIf, ` +
          'and a connection ends with no status. Use a policy without countIf there.',
      );
    }
  }
}

import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { configError } from '../../core/validation.js';
import type { Handler } from '../../routes/route.js';
import { bindDoor, onGatewayServer, onSocketAdapter } from './gateways.js';
import type { Admit, Door } from '../sockets/door.js';
import { guardNamespace, namespaceOf } from '../sockets/socket-io.js';
import { isWsServer, wsDoor } from '../sockets/ws.js';

const OPEN: Door = (_args, connect) => connect();

/** The servers of the gateways that limit their connections. Gateways that share a server share its clients. */
export class SocketServers {
  private readonly handlers = new Map<object, Set<Handler>>();
  private readonly doors = new Map<unknown, Door>();

  /** `admitBy` gets the handlers of one server. More may join them while the app starts. */
  constructor(private readonly admitBy: (handlers: ReadonlySet<Handler>) => Admit) {}

  /** `found` is called for each handler when its server is guarded. */
  guard(
    handlers: readonly Handler[],
    modules: ModulesContainer,
    config: ApplicationConfig,
    found: (handler: Handler) => void,
  ): void {
    // By the time that the app has an adapter, each gateway has its final instance.
    onSocketAdapter(config, (adapter) => {
      const servers = new Map<Handler, unknown>();
      for (const handler of handlers)
        onGatewayServer(modules, handler.type, (server) => servers.set(handler, server));
      bindDoor(adapter, (server) => {
        for (const handler of handlers.filter((it) => servers.get(it) === server)) {
          this.add(server, handler);
          found(handler);
        }
        // A gateway that is connected later may bring the server its limit.
        return (args, connect) => (this.doors.get(server) ?? OPEN)(args, connect);
      });
    });
  }

  private add(server: unknown, handler: Handler): void {
    const gateway = handler.type.name;
    const namespace = namespaceOf(server);
    const shared = namespace ?? (isWsServer(server) ? server : undefined);
    if (shared === undefined) {
      throw configError(
        'RL_CONNECTION_NOT_LIMITED',
        `The limit on ${gateway}.handleConnection cannot be enforced: the gateway's server is neither ` +
          'socket.io nor ws 8.5 or later. Remove the decorator, and call RateLimiter.consume() in the ' +
          'method instead.',
      );
    }
    if (!this.handlers.has(shared)) {
      const handlers = new Set<Handler>();
      this.handlers.set(shared, handlers);
      if (namespace === undefined) this.doors.set(server, wsDoor(this.admitBy(handlers)));
      else guardNamespace(namespace, gateway, this.admitBy(handlers));
    }
    this.handlers.get(shared)!.add(handler);
  }
}

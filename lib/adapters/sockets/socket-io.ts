// socket.io is read by its shapes, so that it need not be installed.
import type { EventEmitter } from 'node:events';
import { configError } from '../../core/validation.js';
import { handshakeOf, type SocketClient } from '../../transports/websocket/messages.js';
import { rely } from '../reliance.js';
import type { Admit, Attempt, Denial } from './door.js';

type Socket = SocketClient &
  Pick<EventEmitter, 'once'> & { readonly conn: EventEmitter & { readonly readyState: string } };
type Middleware = (socket: Socket, next: (error?: Error) => void) => void;

export interface Namespace {
  readonly server: { readonly _opts?: { readonly connectionStateRecovery?: { skipMiddlewares?: boolean } } };
  readonly _fns?: Middleware[];
  use(middleware: Middleware): unknown;
}

/** The namespace that a gateway serves, if its server is one of socket.io's. */
export function namespaceOf(server: unknown): Namespace | undefined {
  const { of, use } = Object(server) as { of?: (name: string) => Namespace; use?: unknown };
  if (typeof use !== 'function') return undefined;
  return typeof of === 'function' ? of.call(server, '/') : (server as Namespace);
}

/** The client gets it as `connect_error`, with the denial as its `data`. */
const errorOf = (denial: Denial | undefined): Error | undefined =>
  // eslint-disable-next-line no-restricted-syntax -- It is a response to the client.
  denial && Object.assign(new Error(denial.message), { data: denial });

/** A socket that never gets to connect has no `disconnect`, and several can share one transport. */
function whenGone(socket: Socket, act: () => void): void {
  const gone = (): void => {
    socket.conn.off('close', gone);
    act();
  };
  socket.conn.once('close', gone);
  socket.once('disconnect', gone);
}

/** Puts one middleware before all of the app's, and keeps another behind them. */
export function guardNamespace(namespace: Namespace, gateway: string, admit: Admit): void {
  const { _fns: middleware, server } = namespace;
  rely(Array.isArray(middleware) && server._opts, {
    on: 'socket.io',
    that: 'a namespace lists its middleware in _fns, and a server shows its options as _opts',
  });
  const recovery = server._opts.connectionStateRecovery;
  if (recovery && recovery.skipMiddlewares !== false) {
    throw configError(
      'RL_CONNECTION_NOT_LIMITED',
      `The limit on ${gateway}.handleConnection cannot be enforced, because socket.io runs no middleware for a ` +
        'client that recovers its state. Set skipMiddlewares: false in connectionStateRecovery.',
    );
  }

  const attempts = new WeakMap<Socket, Attempt>();
  const first: Middleware = (socket, next) => {
    const attempt = admit(socket, handshakeOf(socket));
    attempts.set(socket, attempt);
    void attempt.beforeAuth().then((denial) => next(errorOf(denial)));
  };
  const last: Middleware = (socket, next) => {
    const attempt = attempts.get(socket)!;
    void attempt.afterAuth().then((denial) => {
      if (denial === undefined && socket.conn.readyState === 'open') whenGone(socket, () => attempt.end());
      else attempt.end();
      next(errorOf(denial));
    });
  };

  middleware.unshift(first);
  middleware.push(last);
  const use = namespace.use.bind(namespace);
  namespace.use = (added) => {
    const result = use(added);
    middleware.push(...middleware.splice(middleware.indexOf(last), 1));
    return result;
  };
}

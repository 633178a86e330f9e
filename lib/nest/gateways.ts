import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, GUARDS_METADATA } from '@nestjs/common/constants.js';
import type { ApplicationConfig } from '@nestjs/core';
import { bind, onSocketClient } from '../adapters/nest/hooks.js';
import type { HttpRequest } from '../core/http.js';
import { Call, type CallParts } from '../request/call.js';
import { handshakeOf, messageRequest, type SocketClient } from '../request/sockets.js';
import type { Handler } from '../routes/route.js';
import { ownFiltersOf } from './filters.js';
import { RateLimitExceptionFilter } from './rate-limit-exception.filter.js';

const connections = new WeakMap<object, { guard: CanActivate; handshake: HttpRequest | undefined }>();

function connectionOf(context: ExecutionContext): { guard: CanActivate; handshake: HttpRequest } {
  const { guard, handshake } = connections.get(context.getArgByIndex(0)) ?? {};
  if (guard && handshake) return { guard, handshake };
  throw new Error(
    '@RateLimit cannot tell who sent this message: the WebSocket adapter does not show its request.',
  );
}

export function messageCallOf(parts: CallParts, context: ExecutionContext): Call {
  const [client, data] = context.getArgs<[SocketClient, unknown]>();
  return new Call(parts, messageRequest(connectionOf(context).handshake, client, data));
}

/** Nest 11 runs no global guard on a gateway, so this one finds the app's by the client. */
const firstGuard: CanActivate = {
  canActivate: (context) => connectionOf(context).guard.canActivate(context),
};

const filter = new RateLimitExceptionFilter();

/** Nest connects gateways before any hook of a module runs, so this is done as the module is made. */
export function limitGateways(
  handlers: readonly Handler[],
  config: ApplicationConfig,
  guard: CanActivate,
): void {
  onSocketClient(config, (client, ...rest) =>
    connections.set(client, { guard, handshake: handshakeOf(client as SocketClient, ...rest) }),
  );
  for (const handler of handlers) {
    bind(GUARDS_METADATA, handler.type, firstGuard, 'first');
    for (const callback of handler.callbacks) {
      // Global filters do not apply to gateways.
      if (ownFiltersOf(handler).length === 0) bind(EXCEPTION_FILTERS_METADATA, callback, filter, 'last');
    }
  }
}

// @nestjs/websockets is read by the names that it uses, so that it need not be installed.
import type { WebSocketAdapter } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Handler } from '../../routes/route.js';
import type { Reliance, Reliances } from '../reliance.js';
import type { Door } from '../sockets/door.js';
import { readMetadata } from './internals.js';
import { providerMethods, type Method, type NestHandler } from './methods.js';

interface Gateway {
  afterInit?: (server: unknown, ...rest: unknown[]) => unknown;
}

export const WEBSOCKETS = '@nestjs/websockets';

export const SHOWS_HANDSHAKE: Reliance = {
  on: WEBSOCKETS,
  that: "the WebSocket adapter's bindClientConnect() shows the request of each client, which tells who sent a message",
};

export const showsServer = ({ name }: { readonly name: string }): Reliance => ({
  on: WEBSOCKETS,
  that: `${name} gets its server by afterInit(), and the WebSocket adapter then gets the same one by bindClientConnect()`,
});

const isGateway = (type: object): boolean => Boolean(readMetadata('websockets:is_gateway', type));

export const isMessageHandler = ({ type, callbacks }: Method): boolean =>
  isGateway(type) && Boolean(readMetadata('websockets:message_mapping', callbacks[0]));

export const isConnectionHook = ({ type, methodName }: Pick<Handler, 'type' | 'methodName'>): boolean =>
  methodName === 'handleConnection' && isGateway(type);

/** Stored budgets are found by these strings, so their form must not change. A port may differ between processes. */
function declaredOf({ type }: Method, route: string): NestHandler['declared'] {
  const options = readMetadata<{ path?: string; namespace?: string | RegExp }>(
    'websockets:gateway_options',
    type,
  );
  const gateway = JSON.stringify([options?.path ?? '', String(options?.namespace ?? '')]);
  return { groups: [`gateway ${gateway}`], routes: [`${route} ${gateway}`] };
}

/** A connection is planned like a message: patterns do not apply, and its slots come after authentication. */
export const connectionHooks = (modules: ModulesContainer): NestHandler[] =>
  providerMethods(modules)
    .filter(isConnectionHook)
    .map((method) => {
      const name = `Connection.${method.type.name}`;
      return {
        kind: 'message',
        method: 'MESSAGE',
        paths: [''],
        name,
        declared: declaredOf(method, 'Connection'),
        ...method,
      };
    });

export const messageHandlers = (modules: ModulesContainer): NestHandler[] =>
  providerMethods(modules)
    .filter(isMessageHandler)
    .map((method) => {
      const name = `Message.${String(readMetadata<string>('message', method.callbacks[0]))}`;
      return {
        kind: 'message',
        method: 'MESSAGE',
        paths: [''],
        name,
        declared: declaredOf(method, name),
        ...method,
      };
    });

export function checkMessageName({ callbacks }: Pick<Method, 'callbacks'>, reliances: Reliances): void {
  reliances.check(Reflect.hasMetadata('message', callbacks[0]!), {
    on: WEBSOCKETS,
    that: "@SubscribeMessage keeps its pattern under the key 'message'",
    lesserLoss: 'Events and routeTable() call each message Message.undefined',
  });
}

/** Calls `listener` whenever the app gets a WebSocket adapter, before Nest uses it. */
export function onSocketAdapter(
  config: ApplicationConfig,
  listener: (adapter: WebSocketAdapter) => void,
): void {
  const setIoAdapter = config.setIoAdapter.bind(config);
  config.setIoAdapter = (adapter: WebSocketAdapter) => {
    listener(adapter);
    setIoAdapter(adapter);
  };
}

/** Has each new client pass the door that `doorOf` gives as Nest connects a gateway to `server`. */
export function bindDoor(adapter: WebSocketAdapter, doorOf: (server: unknown) => Door): void {
  const bindClientConnect = adapter.bindClientConnect.bind(adapter);
  adapter.bindClientConnect = (server: unknown, connect: (...args: unknown[]) => unknown): unknown => {
    const door = doorOf(server);
    return bindClientConnect(server, (...args: unknown[]) => door(args, () => connect(...args)));
  };
}

/** Calls `listener` with the server of each gateway of a class, before the gateway gets it. It must not throw. */
export function onGatewayServer(
  modules: ModulesContainer,
  type: object,
  listener: (server: unknown) => void,
): void {
  const instances = [...modules.values()].flatMap(({ providers }) =>
    Array.from(providers.values(), ({ instance }): unknown => instance),
  );
  // A provider may be a proxy that fails on reading a property.
  const isOfType = (it: unknown): it is Gateway =>
    Reflect.getPrototypeOf(Object(it) as object)?.constructor === type;
  for (const gateway of new Set(instances.filter(isOfType))) {
    const { afterInit } = gateway;
    gateway.afterInit = (server, ...rest) => {
      listener(server);
      return afterInit?.call(gateway, server, ...rest);
    };
  }
}

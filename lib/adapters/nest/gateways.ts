// @nestjs/websockets is read by the names that it uses, so that it need not be installed.
import type { WebSocketAdapter } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Reliance, Reliances } from '../reliance.js';
import { readMetadata } from './internals.js';
import { providerMethods, type Method, type NestHandler } from './methods.js';

export const WEBSOCKETS = '@nestjs/websockets';

export const SHOWS_HANDSHAKE: Reliance = {
  on: WEBSOCKETS,
  that: "the WebSocket adapter's bindClientConnect() shows the request of each client, which tells who sent a message",
};

export const isMessageHandler = ({ type, callbacks }: Method): boolean =>
  Boolean(
    readMetadata('websockets:is_gateway', type) && readMetadata('websockets:message_mapping', callbacks[0]),
  );

export const messageHandlers = (modules: ModulesContainer): NestHandler[] =>
  providerMethods(modules)
    .filter(isMessageHandler)
    .map((method) => {
      const name = `Message.${String(readMetadata<string>('message', method.callbacks[0]))}`;
      return { kind: 'message', method: 'MESSAGE', paths: [''], name, ...method };
    });

export function checkMessageName({ callbacks }: Pick<Method, 'callbacks'>, reliances: Reliances): void {
  reliances.check(Reflect.hasMetadata('message', callbacks[0]!), {
    on: WEBSOCKETS,
    that: "@SubscribeMessage keeps its pattern under the key 'message'",
    lesserLoss: 'Events and routeTable() call each message Message.undefined',
  });
}

/** Calls `listener` with what the WebSocket adapter knows of each new client, whenever the app gets an adapter. */
export function onSocketClient(
  config: ApplicationConfig,
  listener: (client: object, ...rest: unknown[]) => void,
): void {
  const setIoAdapter = config.setIoAdapter.bind(config);
  config.setIoAdapter = (adapter: WebSocketAdapter) => {
    const bindClientConnect = adapter.bindClientConnect.bind(adapter);
    adapter.bindClientConnect = (server: unknown, connect: (...args: unknown[]) => unknown): unknown =>
      bindClientConnect(server, (client: object, ...rest: unknown[]) => {
        listener(client, ...rest);
        return connect(client, ...rest);
      });
    setIoAdapter(adapter);
  };
}

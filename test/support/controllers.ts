import { All, Controller, Delete, Get, Post, UseGuards } from '@nestjs/common';
import { AuthGuard } from './app.js';

const VERBS = { GET: Get, POST: Post, DELETE: Delete, ALL: All };

/**
 * A controller from a table such as `{ 'GET /a': [], 'POST /b': [RateLimit(3)] }`: each route with its
 * decorators. Handlers answer `{ ok: true }`. `onClass` are the controller's own decorators.
 */
export function controllerOf(routes, ...onClass) {
  class TestController {}
  Object.entries(routes).forEach(([route, decorators], index) => {
    const [verb, path] = route.split(' ');
    const descriptor = { value: () => ({ ok: true }), writable: true, configurable: true };
    const name = `route${index}`;
    Reflect.decorate([VERBS[verb](path), ...decorators], TestController.prototype, name, descriptor);
    Object.defineProperty(TestController.prototype, name, descriptor);
  });
  return Reflect.decorate([...onClass, Controller()], TestController);
}

export const authenticated = () => UseGuards(AuthGuard);

/** The `X-RateLimit` pair of a response as `'remaining/limit'`, or undefined if it has none. */
export const budgetOf = ({ headers }) =>
  headers['x-ratelimit-limit'] && `${headers['x-ratelimit-remaining']}/${headers['x-ratelimit-limit']}`;

export const ipLimit = (limit, rest) => ({ policies: { ip: { by: 'ip', limit, ...rest } } });

import { All, Controller, Module, Req } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';

/**
 * Starts a limited Nest app on loopback, with one route that `handle(request)` answers.
 * `observe(request, response)` sees every request before the limiter does.
 */
export async function startServer(options, handle, observe) {
  class Api {
    handle(request) {
      return handle(request);
    }
  }
  Req()(Api.prototype, 'handle', 0);
  All('items/:id')(Api.prototype, 'handle', Object.getOwnPropertyDescriptor(Api.prototype, 'handle'));
  Controller()(Api);

  class App {}
  const limits = RateLimitModule.forRoot({ credential: ({ headers }) => headers.authorization, ...options });
  Module({ imports: [limits], controllers: [Api] })(App);

  const app = await NestFactory.create(App, { logger: ['error'], forceCloseConnections: true });
  app.use((request, response, next) => {
    observe(request, response);
    next();
  });
  await app.listen(0, '127.0.0.1');
  return { url: `${await app.getUrl()}/items`, limiter: app.get(RateLimiter), close: () => app.close() };
}

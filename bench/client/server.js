import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { All, Controller, Module, Req } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';

const ARRIVALS = 'http.server.request.start';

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
  // Middleware would miss the requests that the gate refuses.
  const onArrival = ({ server, request, response }) =>
    server === app.getHttpServer() && observe(request, response);
  subscribe(ARRIVALS, onArrival);
  await app.listen(0, '127.0.0.1');
  return {
    url: `${await app.getUrl()}/items`,
    limiter: app.get(RateLimiter),
    close: () => (unsubscribe(ARRIVALS, onArrival), app.close()),
  };
}

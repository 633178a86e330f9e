// An app on the built package, with the adapter and the Redis that its argument names. It sends its parent its port.
import 'reflect-metadata';
import { Controller, Get, Module, UnauthorizedException, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { metrics } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { memoryStore, RateLimitModule, redisStore } from 'nestjs-scoped-rate-limit';
import { recordRateLimitMetrics } from 'nestjs-scoped-rate-limit/otel';

const { adapter, policies, redisUrl } = JSON.parse(process.argv[2]);

const reader = new (class extends MetricReader {})();
metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));

const auth = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const id = /^Bearer ok-(.+)/.exec(request.headers.authorization)?.[1];
    if (id === undefined) throw new UnauthorizedException();
    request.user = { id };
    return true;
  },
};

/** What the parent may ask about. */
const seen = { middlewareCalls: 0, held: [] };

class Api {
  open() {}
  mine() {}
  held() {
    return new Promise((resolve) => seen.held.push(resolve));
  }
}
for (const [name, guards] of Object.entries({ open: [], mine: [auth], held: [auth] })) {
  const descriptor = Object.getOwnPropertyDescriptor(Api.prototype, name);
  Reflect.decorate([Get(name), UseGuards(...guards)], Api.prototype, name, descriptor);
}
Controller()(Api);

// A long deadline, so that a busy machine does not turn a test of counting into one of failover.
const store = redisUrl ? redisStore(redisUrl, { timeoutMs: 5000 }) : memoryStore();
class App {}
Module({ imports: [RateLimitModule.forRoot({ policies, store })], controllers: [Api] })(App);

const Adapter = { express: ExpressAdapter, fastify: FastifyAdapter }[adapter];
const app = await NestFactory.create(App, new Adapter(), { logger: ['error'] });
app.enableCors({ origin: 'https://app.example' });
app.use((_request, _response, next) => {
  seen.middlewareCalls++;
  next();
});
recordRateLimitMetrics(app);
await app.listen(0, '127.0.0.1');

const answers = {
  middlewareCalls: () => seen.middlewareCalls,
  held: () => seen.held.length,
  release: () => seen.held.splice(0).forEach((resolve) => resolve()),
  async decisions() {
    const [{ metrics }] = (await reader.collect()).resourceMetrics.scopeMetrics;
    const { dataPoints } = metrics.find(({ descriptor }) => descriptor.name === 'rate_limit.decisions');
    return Object.fromEntries(dataPoints.map(({ attributes, value }) => [attributes.result, value]));
  },
};
process.on('message', async (question) => process.send({ answer: await answers[question]() }));
process.on('disconnect', () => process.exit());
process.send({ answer: app.getHttpServer().address().port });

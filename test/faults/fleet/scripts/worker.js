// One process of a fleet, with a worker for each of its `costs`. They call `url` until the parent goes: through the
// `guide`'s module if there is one, and otherwise by acquiring the `policy`.
import 'reflect-metadata';
import { once } from 'node:events';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule, redisStore } from 'nestjs-scoped-rate-limit';

const { name, url, costs, guide, policy } = JSON.parse(process.argv[2]);
const start = (module) => NestFactory.createApplicationContext(module, { logger: ['error'] });

async function byGuide() {
  const { Crm, CrmModule } = await import(guide);
  return (await start(CrmModule)).get(Crm).fetch;
}

async function byPolicy() {
  class App {}
  const store = redisStore(process.env.REDIS_URL, { timeoutMs: 5000 });
  Module({ imports: [RateLimitModule.forRoot({ store, policies: { api: { by: 'token', ...policy } } })] })(
    App,
  );
  const limiter = (await start(App)).get(RateLimiter);
  return async (target, { cost }) => {
    const { settle } = await limiter.acquire('api', 'acme', { cost });
    await fetch(target);
    settle();
  };
}

const call = await (guide ? byGuide() : byPolicy());
// The first use of fetch loads it, which is no part of the way to the upstream.
await fetch('data:,');
process.on('disconnect', () => process.exit());
process.send('ready');
await once(process, 'message');
await Promise.all(
  costs.map(async (cost) => {
    for (;;) await call(`${url}/${name}/${cost}`, { cost });
  }),
);

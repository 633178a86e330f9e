// One process of the fleet.
import 'reflect-metadata';
import { setTimeout } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import Bottleneck from 'bottleneck';
import { memoryStore, RateLimiter, RateLimitModule, redisStore } from 'nestjs-scoped-rate-limit';
import { serveCalls } from '../support/processes.js';

async function ours({ limit, windowMs, redisPort, id }) {
  const store = redisPort ? redisStore(`redis://127.0.0.1:${redisPort}`) : memoryStore();
  class App {}
  Module({
    imports: [RateLimitModule.forRoot({ store, policies: { [id]: { by: 'token', limit, windowMs } } })],
  })(App);
  const limiter = (await NestFactory.createApplicationContext(App, { logger: ['error', 'warn'] })).get(
    RateLimiter,
  );
  return (cost, job) => limiter.acquire(id, 'account', { cost }).then(job);
}

async function bottleneck({ redisPort, id }, options) {
  const shared = redisPort && { datastore: 'ioredis', clientOptions: { host: '127.0.0.1', port: redisPort } };
  const limiter = new Bottleneck({ id, ...options, ...shared });
  await limiter.ready();
  return (weight, job) => limiter.schedule({ weight }, job);
}

const CONTENDERS = {
  '`acquire`': ours,
  'Bottleneck, reservoir': (setup) =>
    bottleneck(setup, {
      reservoir: setup.limit,
      reservoirRefreshAmount: setup.limit,
      reservoirRefreshInterval: setup.windowMs,
      // On Redis it would otherwise look at its reservoir only every 5 s.
      heartbeatInterval: 250,
    }),
  // In both scenarios, twenty ordinary jobs fill a window.
  'Bottleneck, `minTime`': (setup) => bottleneck(setup, { minTime: setup.windowMs / 20 }),
};

let schedule;

/** Resolves to the worker's jobs and its longest wait, which may be one that the end of the run cuts short. */
async function work(url, untilMs, cost) {
  let [jobs, longestMs, waitingSince] = [0, 0, undefined];
  const endWait = () => {
    longestMs = Math.max(longestMs, Date.now() - (waitingSince ?? Infinity));
    waitingSince = undefined;
  };
  const send = async () => {
    endWait();
    if (Date.now() >= untilMs) return;
    jobs++;
    await fetch(`${url}/${cost}`).catch((error) => {
      if (Date.now() < untilMs) throw error;
    });
  };
  const loop = async () => {
    while (Date.now() < untilMs) {
      waitingSince = Date.now();
      await schedule(cost, send);
    }
  };
  await Promise.race([loop(), setTimeout(untilMs - Date.now())]);
  endWait();
  return { jobs, longestMs };
}

serveCalls({
  async open(setup) {
    schedule = await CONTENDERS[setup.contender](setup);
    // The first use of fetch loads it, which is no part of the way to the upstream.
    await fetch(`${setup.url}/0`);
  },
  work: ({ url, untilMs, costs }) => Promise.all(costs.map((cost) => work(url, untilMs, cost))),
});

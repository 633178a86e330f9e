import fastifyRateLimit from '@fastify/rate-limit';
import { describe, expect, it } from '@jest/globals';
import express from 'express';
import { rateLimit } from 'express-rate-limit';
import Fastify from 'fastify';
import { parseRefusal } from '../../lib/client/index.js';
import { runJob, statusOf } from './support/calls.js';
import { timed, timedClient, useMovedClock } from './support/clock.js';
import { listen } from './support/servers.js';

const LIMIT = 40;
const WINDOW_MS = 30_000;

function expressWith(options) {
  const limiter = rateLimit({ limit: LIMIT, windowMs: WINDOW_MS, legacyHeaders: false, ...options });
  return listen(express().use(limiter, (_request, response) => response.send('ok')));
}

async function fastifyWith(options) {
  const app = Fastify();
  await app.register(fastifyRateLimit, { max: LIMIT, timeWindow: WINDOW_MS, ...options });
  await app.get('/', () => 'ok').ready();
  return listen(app.routing);
}

useMovedClock();

describe.each([
  ['express-rate-limit with X-RateLimit-*', () => expressWith({ legacyHeaders: true })],
  ['express-rate-limit with draft 6', () => expressWith({ standardHeaders: 'draft-6' })],
  ['express-rate-limit with draft 7', () => expressWith({ standardHeaders: 'draft-7' })],
  ['express-rate-limit with draft 8', () => expressWith({ standardHeaders: 'draft-8' })],
  ['@fastify/rate-limit', () => fastifyWith({})],
  ['@fastify/rate-limit with draft fields', () => fastifyWith({ enableDraftSpec: true })],
])('%s', (_, start) => {
  it('refuses none of a job of five windows', async () => {
    const url = await start();
    const client = timedClient();
    const elapsedMs = await timed(() => runJob(5 * LIMIT, 50, () => statusOf(client(url))));

    expect(client.sent.map(({ status }) => status)).toEqual(Array(5 * LIMIT).fill(200));
    expect(elapsedMs).toBeLessThanOrEqual(1.1 * 5 * WINDOW_MS);
  });

  it('lets a retry through after the wait that it names', async () => {
    const url = await start();
    await runJob(LIMIT, 1, () => statusOf(fetch(url)));
    const refusal = await parseRefusal(await fetch(url));
    expect(refusal).toMatchObject({ kind: 'quota', limit: LIMIT, retryAfterMs: WINDOW_MS });

    const client = timedClient();
    await client(url);
    expect(client.sent.map(({ status }) => status)).toEqual([429, 200]);
  });
});

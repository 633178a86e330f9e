import { fork } from 'node:child_process';
import { once } from 'node:events';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { send, statuses, until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();
let children;
let ports;

beforeAll(async () => {
  const script = new URL('scripts/serve.js', import.meta.url).pathname;
  children = [0, 30_000, -30_000].map((skewMs) => fork(script, [JSON.stringify({ url: redis.url, skewMs })]));
  ports = await Promise.all(children.map(async (child) => (await once(child, 'message'))[0]));
});

// Each must end by itself once its app is closed.
afterAll(() => Promise.all(children.map((child) => (child.disconnect(), once(child, 'exit')))));

const atOnce = (count, path) =>
  Promise.all(Array.from({ length: count }, (_, n) => send(ports[n % ports.length], path)));
const remainingOf = (responses) =>
  responses
    .filter(({ status }) => status === 200)
    .map(({ headers }) => Number(headers['x-ratelimit-remaining']))
    .sort((a, b) => a - b);

test('processes whose clocks differ by 30 s admit five of twenty, each remaining count once', async () => {
  expect(remainingOf(await atOnce(20, '/five'))).toEqual([0, 1, 2, 3, 4]);
});

test('three processes admit exactly 200 of 450', async () => {
  expect(remainingOf(await atOnce(450, '/many'))).toEqual([...Array(200).keys()]);
});

test('a caller who sends each request when the last has ended finds its one slot free in any process', async () => {
  const results = await statuses(1500, (n) => send(ports[n % ports.length], '/slot'));
  expect(results.filter((status) => status !== 200).length).toBeLessThan(2);
});

test('a burst limit that refuses leaves the daily budget alone', async () => {
  expect(remainingOf(await atOnce(20, '/both'))).toHaveLength(3);
  expect(remainingOf(await atOnce(20, '/daily'))).toHaveLength(7);
});

test('refusals in all processes add up to one ban', async () => {
  const waits = (await atOnce(30, '/ban')).map(({ headers }) => Number(headers['retry-after'] ?? 0));
  expect(waits.filter((wait) => wait === 0)).toHaveLength(2);
  expect(waits.filter((wait) => wait > 0 && wait <= 60)).toHaveLength(3);
  expect(waits.filter((wait) => wait > 3500)).toHaveLength(25);
});

test('hits given back in all processes leave exactly those that count', async () => {
  await Promise.all([atOnce(40, '/good'), atOnce(9, '/bad')]);
  await until(async () => (await send(ports[0], '/good')).headers['x-ratelimit-remaining'] === '50');
  const bad = await atOnce(80, '/bad');
  expect(bad.filter(({ status }) => status === 401).length).toBeLessThanOrEqual(51);
});

import { expect, jest, test } from '@jest/globals';
import { startCluster } from './support/cluster.js';

jest.setTimeout(60_000);

const [ANN, BOB] = ['127.0.0.2', '127.0.0.3'];
const FORGED = { 'x-forwarded-for': '203.0.113.1' };
const without = (option) => [`${option}:`, `// ${option}:`];

test('each client has one limit across the pods, which only a way round the ingress escapes', async () => {
  const { call, pods } = await startCluster();
  expect(await call(130, ANN)).toEqual({ 200: 120, 429: 10 });
  expect([await call(2, ANN, FORGED), await call(2, BOB)]).toEqual([{ 429: 2 }, { 200: 2 }]);
  expect(pods.flatMap(({ logs }) => logs.filter((line) => !line.startsWith('log:')))).toEqual([]);
  expect((await pods[0].get('/items', { from: ANN, headers: FORGED })).status).toBe(200);
});

test('without the store, two pods admit twice the limit', async () => {
  const { call } = await startCluster(without('store'));
  expect(await call(250, ANN)).toEqual({ 200: 240, 429: 10 });
});

test('without proxies, one client uses up the limit of all', async () => {
  const { call } = await startCluster(without('proxies'));
  expect([await call(120, ANN), await call(2, BOB)]).toEqual([{ 200: 120 }, { 429: 2 }]);
});

test.each([
  ['an exempt probe', 200, []],
  ['a probe that is not exempt', 503, [without('routes')]],
])('in maintenance, %s gets a %d', async (_name, status, edits) => {
  const [pod] = (await startCluster(...edits)).pods;
  pod.limiter.setMaintenance(true);
  expect([(await pod.get('/items')).status, (await pod.get('/healthz')).status]).toEqual([503, status]);
});

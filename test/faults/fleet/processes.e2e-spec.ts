import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import ts from 'typescript';
import { codeBlocks, ROOT } from '../../support/docs.js';
import { until } from '../../support/http.js';
import { ownRedis } from '../support/cleanup.js';
import { exactBucket, exactWindow, startProcesses, startUpstream, unitsOf } from './support.js';

const FOUR = [1, 1, 1, 1];
const PATIENCE_MS = 45_000;

const thrice = (settings) => [settings, settings, settings];
const leastShareOf = (arrivals) =>
  Math.min(...[0, 1, 2].map((name) => arrivals.filter(({ from }) => from === name).length)) / arrivals.length;

describe('the fleet of "Calling an API", in three processes', () => {
  const source = codeBlocks('docs/guides/calling-an-api.md').find((code) =>
    code.startsWith('// crm.module.ts'),
  );
  const guide = join(ROOT, 'build/recipes/crm.module.js');
  const compilerOptions = {
    target: 'es2022',
    module: 'es2022',
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  mkdirSync(join(guide, '..'), { recursive: true });
  writeFileSync(guide, ts.transpileModule(source, { compilerOptions }).outputText);

  async function start(admits) {
    const upstream = await startUpstream(admits);
    await startProcesses(await ownRedis(), ...thrice({ guide, url: upstream.url, costs: FOUR }));
    return upstream;
  }

  test('is never refused, uses 85% of the budget, and shares it', async () => {
    const { admitted, refused } = await start(exactWindow({ limit: 20, windowMs: 2000 }));
    await until(() => admitted.length >= 140, PATIENCE_MS);
    expect(refused).toEqual([]);
    // Each call has the place of the one twenty before it, so these two are six windows of budget apart.
    expect((6 * 2000) / (admitted[130].at - admitted[10].at)).toBeGreaterThanOrEqual(0.85);
    expect(leastShareOf(admitted)).toBeGreaterThan(0.2);
  }, 60_000);

  test('turns one 429 into a pause for all workers, and drops no job', async () => {
    let arrivals = 0;
    const { admitted, refused } = await start(() => ++arrivals !== 40);
    await until(() => admitted.length >= 59, PATIENCE_MS);
    expect(refused).toHaveLength(1);
    expect(admitted[39].leftAt - refused[0].at).toBeGreaterThanOrEqual(2000);
  }, 60_000);
});

test('a job of 600 tokens runs in its turn beside jobs of 50 in other processes', async () => {
  const policy = { limit: 1000, windowMs: 1000 };
  const { url, admitted, refused } = await startUpstream(exactWindow(policy));
  const small = { policy, url, costs: [50, 50, 50, 50] };
  await startProcesses(await ownRedis(), small, small, { policy, url, costs: [600] });
  await until(() => unitsOf(admitted) >= 6000, PATIENCE_MS);
  const jobsOf = (name) => admitted.filter(({ from }) => from === name).length;
  expect(refused).toEqual([]);
  expect(Math.min(jobsOf(0), jobsOf(1), jobsOf(2))).toBeGreaterThanOrEqual(2);
}, 60_000);

test('three processes stay within a token bucket that counts on arrival, and share it', async () => {
  const policy = { limit: 20, windowMs: 1000, burst: 20 };
  const { url, admitted, refused } = await startUpstream(exactBucket(policy));
  await startProcesses(await ownRedis(), ...thrice({ policy, url, costs: FOUR }));
  await until(() => admitted.length >= 120, PATIENCE_MS);
  expect(refused).toEqual([]);
  expect(leastShareOf(admitted)).toBeGreaterThan(0.15);
}, 60_000);

test('three processes share one slot, and never overlap', async () => {
  const { url, admitted, refused } = await startUpstream(
    ({ leftAt }, before) => !(before.at(-1)?.at > leftAt),
  );
  await startProcesses(
    await ownRedis(),
    ...thrice({ policy: { limit: 1, concurrent: true }, url, costs: FOUR }),
  );
  await until(() => admitted.length >= 45, PATIENCE_MS);
  expect(refused).toEqual([]);
  expect(leastShareOf(admitted)).toBeGreaterThan(0.15);
}, 60_000);

test('a process that is killed while it is next holds up the others for seconds, not for its wait', async () => {
  const redis = await ownRedis();
  const policy = { limit: 1000, windowMs: 600_000 };
  const { url, admitted } = await startUpstream(exactWindow(policy));
  const [large] = await startProcesses(redis, { policy, url, costs: [600] });
  const client = redis.client();
  await until(async () => admitted.length > 0 && (await client.keys('*@next')).length > 0);
  await startProcesses(redis, { policy, url, costs: [50] });

  // The small job has room. It leaves that to the large one for as long as that lives, through a renewal or two.
  const [claim] = await client.keys('*@next');
  let [lastTtlMs, renewals] = [Infinity, 0];
  await until(async () => {
    const ttlMs = await client.pttl(claim);
    if (ttlMs > lastTtlMs) renewals++;
    lastTtlMs = ttlMs;
    return renewals >= 2;
  });
  expect(admitted).toHaveLength(1);

  large.kill('SIGKILL');
  await once(large, 'exit');
  expect(await client.pttl(claim)).toBeLessThanOrEqual(2250);
  await until(() => admitted.length > 1);
}, 60_000);

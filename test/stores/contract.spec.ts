import { execFile } from 'node:child_process';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { memoryStore, redisStore } from 'nestjs-scoped-rate-limit';
import { storeContract } from 'nestjs-scoped-rate-limit/testing';
import { STORE_BEHAVIOURS } from '../../lib/testing/store-behaviours.js';
import { OPTIONAL_BEHAVIOURS } from '../../lib/testing/store-optional-behaviours.js';
import { useRedis } from '../support/redis.js';
import { minimalStore } from './scripts/minimal-store.js';

const redis = useRedis();

describe.each([
  ['the memory store', memoryStore()],
  ['the Redis store', (host) => redisStore(redis.url, { timeoutMs: 5000 })(host)],
])('%s', (_name, factory) => {
  for (const { name, run } of storeContract(factory)) test(name, run);
});

test('the memory store is spared only the checks of what a shared store needs', () => {
  expect(storeContract(memoryStore()).skipped).toEqual([
    expect.stringContaining('readSwitches()'),
    expect.stringContaining('writeBlock()'),
    expect.stringContaining('writeBlock()'),
    expect.stringContaining('addUsage()'),
  ]);
});

const runAll = (checks) => Promise.all(checks.map(({ run }) => run()));

test.each(['quota', 'bucket', 'concurrency'])(
  'the contract fails a store that only claims %s',
  async (meter) => {
    await expect(runAll(storeContract(minimalStore({ meters: [meter] })))).rejects.toThrow('Expected values');
  },
);

test('a check that needs a meter and a method is skipped for a store that has only the meter', () => {
  const { skipped } = storeContract(minimalStore({ meters: ['quota'] }));
  expect(skipped.filter((name) => name.includes('quota'))).toEqual([
    expect.stringContaining('correct()'),
    expect.stringContaining('addUsage()'),
  ]);
});

test('a factory that cannot make its store until the checks run gets no pass for what it lacks', async () => {
  const lazy = {};
  const checks = storeContract((host) => lazy.factory(host));
  lazy.factory = minimalStore();
  await runAll(checks.filter(({ name }) => !name.startsWith('with ')));
  for (const { run } of checks.filter(({ name }) => name.startsWith('with ')))
    await expect(run()).rejects.toThrow(/^RL_STORE_UNSUPPORTED: Nothing was checked, since the store lacks /);
});

describe('a store that has nothing optional', () => {
  const script = fileURLToPath(new URL('scripts/contract.js', import.meta.url));
  const required = Object.keys(STORE_BEHAVIOURS).length;
  const optional = OPTIONAL_BEHAVIOURS.flatMap(([, behaviours]) => Object.keys(behaviours)).length;
  const node = async (args, REPORT_SKIPPED) =>
    (await promisify(execFile)(process.execPath, args, { env: { ...process.env, REPORT_SKIPPED } })).stdout;

  async function inNodeTest(reportSkipped) {
    const report = await node(['--test-reporter=tap', script], reportSkipped);
    return ['pass', 'skipped'].map((word) => Number(new RegExp(`^# ${word} (\\d+)`, 'm').exec(report)[1]));
  }

  async function inJest(reportSkipped) {
    const config = JSON.stringify({ roots: [dirname(script)], testMatch: [script], transform: {} });
    const args = ['--experimental-vm-modules', 'node_modules/jest/bin/jest.js', '--json', '--config', config];
    const { numPassedTests, numPendingTests } = JSON.parse(await node(args, reportSkipped));
    return [numPassedTests, numPendingTests];
  }

  test.each([
    ['node:test', inNodeTest],
    ['Jest', inJest],
  ])('passes only what was checked in %s, and can show the rest as skipped', async (_, countIn) => {
    expect(await Promise.all([countIn(''), countIn('yes')])).toEqual([
      [required, 0],
      [required, optional],
    ]);
  });
});

test('the contract fails a store that spends a stage piecemeal', async () => {
  const piecemeal = (host) => {
    const store = memoryStore()(host);
    const take = store.take.bind(store);
    return Object.assign(store, { take: (hits) => hits.flatMap((hit) => take([hit])) });
  };
  const check = storeContract(piecemeal).find(({ name }) => name.includes('stage all or nothing'));
  await expect(check.run()).rejects.toThrow('remaining');
});

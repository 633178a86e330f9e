import { execFileSync } from 'node:child_process';
import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { ownRedis } from './support/cleanup.js';
import { logs } from './support/logs.js';
import { expectToSurvive } from './support/outage.js';
import { isUp, LIMIT, passing, PATIENT, serve } from './support/service.js';
import { tempDir } from './support/topologies.js';
import { startTraffic } from './support/traffic.js';

const DAY_S = 86_400;

/** A server under libfaketime, whose wall clock `step` sets to that many seconds from the true time. */
async function startSteppable() {
  const file = join(tempDir(), 'offset');
  const write = (seconds) => {
    writeFileSync(`${file}.next`, seconds < 0 ? `${seconds}` : `+${seconds}`);
    renameSync(`${file}.next`, file);
  };
  write(0);
  const library = execFileSync('faketime', ['-f', '+0', 'printenv', 'LD_PRELOAD'], {
    encoding: 'utf8',
  }).trim();
  const redis = await ownRedis({
    env: {
      // libfaketime allocates as it starts and jemalloc reads the clock as it does, so libc's allocator goes first.
      LD_PRELOAD: `${library} libc.so.6`,
      FAKETIME_TIMESTAMP_FILE: file,
      FAKETIME_NO_CACHE: '1',
      DONT_FAKE_MONOTONIC: '1',
    },
  });
  const admin = redis.client();
  async function step(seconds) {
    write(seconds);
    const [serverSeconds] = await admin.time();
    expect(Math.abs(serverSeconds - Date.now() / 1000 - seconds)).toBeLessThan(5);
  }
  return { ...redis, step };
}

describe("when the server's clock steps", () => {
  test('back, spent hits stay spent, for no longer than their window', async () => {
    const { url, step } = await startSteppable();
    const policies = { ip: { by: 'ip', limit: LIMIT, windowMs: 3000 } };
    const app = await serve(redisStore(url, PATIENT), { policies });
    await app.burst(2, '/tight');
    await step(-DAY_S);
    expect(await app.burst(LIMIT, '/tight')).toEqual(passing(LIMIT - 2, 2));
    const waitSeconds = Number((await app.get('/tight')).headers['retry-after']);
    expect(waitSeconds).toBeLessThanOrEqual(3);
    await sleep(waitSeconds * 1000);
    expect([(await app.get('/tight')).status, logs]).toEqual([200, []]);
  });

  test('back, a ban lasts no longer than it was given for', async () => {
    const { url, step } = await startSteppable();
    const policies = { ip: { by: 'ip', limit: 1, ban: { afterRefusals: 1, forMs: 600_000 } } };
    const { limiter, burst } = await serve(redisStore(url, PATIENT), { policies });
    await burst(2, '/tight');
    await step(-DAY_S);
    expect((await limiter.inspect('ip', '127.0.0.1')).retryAfterMs).toBe(600_000);
  });

  test('forward, hits age by the step, and there is no outage', async () => {
    const { url, step } = await startSteppable();
    const app = await serve(redisStore(url, PATIENT));
    const traffic = startTraffic(app);
    await app.burst(2, '/tight');
    await step(1800);
    expect(await app.burst(LIMIT, '/tight')).toEqual(passing(LIMIT - 2, 2));
    await step(3700);
    expect(await app.spent('tight', '127.0.0.1')).toBe(LIMIT - 2);
    expect([(await traffic.stop()).failures, logs]).toEqual([[], []]);
  });

  test.each([-DAY_S, DAY_S])('by %i s and it then freezes, no backlog is charged', async (seconds) => {
    const redis = await startSteppable();
    const app = await serve(redisStore(redis.url));
    await redis.step(seconds);
    expect(await isUp(app)).toBe(true);
    await expectToSurvive([app], {
      fail: () => redis.process.kill('SIGSTOP'),
      heal: () => redis.process.kill('SIGCONT'),
    });
  });
});

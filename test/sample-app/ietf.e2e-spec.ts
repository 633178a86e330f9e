import { expect, it } from '@jest/globals';
import { parseList } from 'structured-headers';
import { repeat } from '../support/http.js';
import { eitherAddress, limitHeaders, tally } from './support/caller.js';
import { onEveryPlatform } from './support/sample.js';

const stateOf = ({ headers }) =>
  Object.fromEntries(
    parseList(headers.ratelimit).map(([name, params]) => [name, Object.fromEntries(params)]),
  );

function expectProblem(response, fragment, title, violated) {
  const wait = Number(response.headers['retry-after']);
  expect(response.status).toBe(429);
  expect(response.headers['content-type']).toMatch(/^application\/problem\+json/);
  expect(response.headers['cache-control']).toBe('no-store');
  expect(response.body).toEqual({
    type: `https://iana.org/assignments/http-problem-types#${fragment}`,
    title,
    status: 429,
    detail: expect.stringMatching(
      wait > 3600 ? / renews on .* UTC\.$/ : / Retry in \d+ (second|minute)s?\.$/,
    ),
    'violated-policies': violated,
  });
  for (const policy of violated) expect(wait).toBeGreaterThanOrEqual(stateOf(response)[policy].t);
}

const expectQuota = (response, ...violated) =>
  expectProblem(response, 'quota-exceeded', 'Quota Exceeded', violated);

onEveryPlatform('the ietf profile', { PROFILE: 'ietf' }, (startSample) => {
  async function start() {
    const api = await startSample();
    const token = await api.tokenOf('acme');
    return { ...api, call: (from) => api.customer(token, from) };
  }

  it('lists each policy that was applied, from both stages, and sends no other rate-limit header', async () => {
    const api = await start();
    await api.call();
    api.testing.advance(43_000);

    expect(limitHeaders(await api.call())).toEqual({
      'ratelimit-policy': '"ip";q=300;w=60, "burst";q=100;w=60, "daily";q=1000;w=86400',
      ratelimit: '"ip";r=298;t=17, "burst";r=98;t=17, "daily";r=998;t=86357',
    });
  });

  it('lists only the first stage on a 401', async () => {
    const response = await (await start()).customer('junk');

    expect([response.status, limitHeaders(response)]).toEqual([
      401,
      { 'ratelimit-policy': '"ip";q=300;w=60', ratelimit: '"ip";r=299;t=60' },
    ]);
  });

  it('allows 100 calls a minute, and charges the day nothing for those it refuses', async () => {
    const api = await start();
    const responses = await Promise.all(Array.from({ length: 110 }, () => api.call()));
    expect(await tally(110, (index) => responses[index])).toEqual({ 200: 100, 429: 10 });

    const refused = await api.call();
    expectQuota(refused, 'burst');
    expect(stateOf(refused)).toMatchObject({ burst: { r: 0, t: 60 }, daily: { r: 900 } });
    api.testing.advance(59_999);
    expectQuota(await api.call(), 'burst');
    api.testing.advance(1);
    expect(stateOf(await api.call())).toMatchObject({ burst: { r: 99 }, daily: { r: 899 } });
  });

  it('allows 1,000 calls a day, names every violated policy, and asks for the longest wait', async () => {
    const api = await start();
    for (let minute = 0; minute < 10; minute++) {
      api.testing.advance(60_000);
      expect(await tally(100, (index) => api.call(eitherAddress(index)))).toEqual({ 200: 100 });
    }

    expectQuota(await api.call(), 'burst', 'daily');
    api.testing.advance(60_000);
    const refused = await api.call();
    expectQuota(refused, 'daily');
    expect(stateOf(refused)).toMatchObject({ burst: { r: 100 }, daily: { r: 0, t: 85_800 } });
    api.testing.advance(85_800_000);
    expect(stateOf(await api.call())).toMatchObject({ daily: { r: 99 } });
  }, 120_000);

  it('lengthens each Retry-After at random, by up to a fifth, and never shortens it', async () => {
    const api = await start();
    await api.limiter.consume('burst', 'acme', { cost: 100 });
    const waits = (await repeat(30, () => api.call())).map(({ headers }) => Number(headers['retry-after']));

    expect(Math.min(...waits)).toBeGreaterThanOrEqual(60);
    expect(Math.max(...waits)).toBeLessThanOrEqual(72);
    expect(new Set(waits).size).toBeGreaterThan(1);
  });

  it('bans for five minutes an address that is refused 50 times', async () => {
    const api = await start();
    expect(await tally(58, () => api.login())).toEqual({ 200: 10, 429: 48 });
    expectQuota(await api.login(), 'ip');

    const banned = await api.login();
    expectProblem(banned, 'abnormal-usage-detected', 'Abnormal Usage Detected', ['ip']);
    expect(stateOf(banned)).toEqual({ ip: { r: 0, t: 300 } });
    api.testing.advance(299_999);
    expect((await api.login()).status).toBe(429);
    api.testing.advance(1);
    expect((await api.login()).status).toBe(200);
  });
});

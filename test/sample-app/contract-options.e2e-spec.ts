import { describe, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import {
  ietfContract,
  laravelContract,
  RateLimitCost,
  scopedContract,
  withIetfFields,
} from 'nestjs-scoped-rate-limit';
import { parseList } from 'structured-headers';
import { ADAPTERS, startApp } from '../support/app.js';
import { repeat } from '../support/http.js';
import { useStores } from '../support/stores.js';
import { limitHeaders, xRateLimit } from './support/caller.js';
import { onEveryPlatform } from './support/sample.js';

onEveryPlatform('the options of the contracts', {}, (start) => {
  /** The answers to 30 logins past the limit. */
  async function refusalsUnder(contract) {
    const api = await start({}, { options: { contract } });
    return (await repeat(40, () => api.login())).slice(10);
  }

  it.each([
    ['in English', 'en', 'Origin exceeded the limit of 10 requests per minute. Wait 60s before retrying.'],
    ['by a function', ({ kind, retryAfterSeconds }) => `${kind} ${retryAfterSeconds}`, 'quota 60'],
  ])('write the scoped message %s', async (_how, message, expected) => {
    const [refusal] = await refusalsUnder(scopedContract({ message }));
    expect(refusal.body.detail.message).toBe(expected);
  });

  it('give a policy with a key of its own its name as the scope', async () => {
    const account = { by: { stage: 'before-auth', key: (request) => request.body?.email }, limit: 1 };
    const api = await start({}, { options: { policies: { ip: { by: 'ip', limit: 120 }, account } } });
    await api.login();

    const { detail } = (await api.login({ from: '127.0.0.2' })).body;
    expect(detail).toMatchObject({ scope: 'account', limit_rpm: 1 });
  });

  it('jitter the scoped wait, as one value in the header, the member and the message', async () => {
    const refusals = await refusalsUnder(scopedContract({ jitter: true }));
    const waits = refusals.map(({ headers }) => Number(headers['retry-after']));

    expect(new Set(waits).size).toBeGreaterThan(1);
    expect(Math.min(...waits)).toBeGreaterThanOrEqual(60);
    expect(refusals.map(({ body }) => body.detail)).toMatchObject(
      waits.map((wait) => ({ retry_after_seconds: wait, message: expect.stringContaining(` ${wait}s `) })),
    );
  });

  it.each([
    ['on for Laravel', laravelContract({ jitter: true }), true],
    ['off for the IETF', ietfContract({ jitter: false }), false],
  ])('turn jitter %s', async (_what, contract, varies) => {
    const refusals = await refusalsUnder(contract);
    expect(refusals.some(({ headers }) => headers['retry-after'] !== '60')).toBe(varies);
  });

  it.each([
    ['scoped', scopedContract()],
    ['Laravel', laravelContract()],
  ])('add the IETF fields to the %s contract', async (_name, contract) => {
    const api = await start({}, { options: { contract: withIetfFields(contract) } });

    expect(limitHeaders(await api.customer(await api.tokenOf('acme')))).toEqual({
      ...xRateLimit(120, 119),
      'ratelimit-policy': '"ip";q=120;w=60, "token";q=120;w=60',
      ratelimit: '"ip";r=119;t=60, "token";r=119;t=60',
    });
  });

  it('send the parameters of draft 12', async () => {
    const api = await start({ PROFILE: 'ietf' }, { options: { contract: ietfContract({ draft: 12 }) } });

    expect(limitHeaders(await api.customer(await api.tokenOf('acme')))).toEqual({
      'ratelimit-policy': '"ip";q=300;w=60, "burst";q=100;w=60, "daily";q=1000;w=86400',
      ratelimit: '"ip";a=299;w=60, "burst";a=99;w=60, "daily";a=999;w=86400',
    });
  });

  it('send an opaque pk, the same in both fields and for one caller, and different for another', async () => {
    const api = await start({ PROFILE: 'ietf' }, { options: { contract: ietfContract({ pk: true }) } });
    const keysOf = async (id, from) => {
      const { headers } = await api.customer(await api.tokenOf(id), from);
      return [headers['ratelimit-policy'], headers.ratelimit].map((field) =>
        Buffer.from(new Map(parseList(field)).get('burst').get('pk')).toString('latin1'),
      );
    };
    const [key, ...others] = [...(await keysOf('acme')), ...(await keysOf('acme', '127.0.0.2'))];

    expect(others).toEqual([key, key, key]);
    expect(key).not.toContain('acme');
    expect(await keysOf('globex')).not.toContain(key);
  });
});

describe.each(useStores())('a costly route, counted in %s,', (_name, store) => {
  @Controller()
  class ReportController {
    @Get()
    @RateLimitCost(5)
    report() {}
  }

  it.each(ADAPTERS)('states its cost in draft 12 on %s', async (adapter) => {
    const options = { store: store(), contract: ietfContract({ draft: 12 }) };
    const api = await startApp({ adapter, options, controllers: [ReportController] });
    api.testing.advance(0);

    expect((await api.get('/')).headers.ratelimit).toBe('"ip";a=115;w=60;c=5');
  });
});

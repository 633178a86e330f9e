import { describe, expect, test } from '@jest/globals';
import { ietfContract, laravelContract, scopedContract, withIetfFields } from 'nestjs-scoped-rate-limit';
import { decodeList } from 'structured-field-values';
import { serviceUnavailable, tooManyRequests } from '../../lib/contracts/respond.js';

const passed = (policy, by, rest) => ({
  ...{ policy, by, subject: '203.0.113.7', allowed: true, banned: false, cost: 1 },
  ...{ limit: 120, windowMs: 60_000, remaining: 42, retryAfterMs: 0, resetMs: 16_001, ...rest },
});
const refused = (policy, by, rest) =>
  passed(policy, by, { allowed: false, remaining: 0, retryAfterMs: 16_001, ...rest });
const refuse = (contract, decisions, random = 0) =>
  tooManyRequests(contract, decisions, 1_000_000_500, random);
const waitOf = ({ headers }) => Number(headers['Retry-After']);
const ALMOST_ONE = 1 - 2 ** -53;

describe.each([
  ['scoped', scopedContract],
  ['Laravel', laravelContract],
  ['IETF', ietfContract],
])('the %s contract', (name, contractWith) => {
  test('waits for the slowest violated policy, rounded up, and forbids caching', () => {
    const decisions = [refused('a', 'ip', { retryAfterMs: 1 }), refused('b', 'ip'), passed('c', 'ip')];
    expect(refuse(contractWith(), decisions).headers).toMatchObject({
      'Retry-After': '17',
      'Cache-Control': 'no-store',
    });
    expect(waitOf(refuse(contractWith(), decisions.slice(0, 1)))).toBe(1);
  });

  test('jitters a 429 only upward, and by default only in the IETF contract', () => {
    const waits = (options) =>
      [0, ALMOST_ONE].map((random) => waitOf(refuse(contractWith(options), [refused('a', 'ip')], random)));
    expect(waits({ jitter: true })).toEqual([17, 21]);
    expect(waits({ jitter: 'false' })).toEqual([17, 17]);
    expect(waits()).toEqual(name === 'IETF' ? [17, 21] : [17, 17]);
  });

  test('always jitters a 503', () => {
    const waits = [0, ALMOST_ONE].map((random) =>
      waitOf(serviceUnavailable(contractWith({ jitter: false }), 'capacity', 1000, 0, random)),
    );
    expect(waits).toEqual([1, 3]);
  });
});

describe('the scoped contract', () => {
  const detail = (decision, options) => refuse(scopedContract(options), [decision]).body.detail;

  test("shows the IP address's budget until another refuses", () => {
    const address = passed('any-name', 'ip');
    const headers = (other) => Object.values(scopedContract().headers([other, address]));
    expect(headers(passed('token', 'token', { limit: 9, remaining: 1 }))).toEqual(['120', '42']);
    expect(headers(refused('token', 'token', { limit: 9, remaining: 2, cost: 3 }))).toEqual(['9', '0']);
  });

  test('names a window other than a minute, and a policy with its own key', () => {
    expect(detail(refused('tenant', 'key', { limit: 3, windowMs: 10_000 }))).toEqual({
      code: 'rate_limit_exceeded',
      scope: 'tenant',
      limit_rpm: 18,
      retry_after_seconds: 17,
      message: 'tenant excedeu o limite de 3 requisicoes por 10 segundos. Aguarde 17s antes de retentar.',
      limit: 3,
      window_seconds: 10,
    });
  });

  test.each([
    [60_000, 'minute'],
    [86_400_000, 'day'],
    [7_200_000, '2 hours'],
    [90_000, '90 seconds'],
    [500, '500 milliseconds'],
  ])('calls %i ms "%s" in English', (windowMs, words) => {
    expect(detail(refused('ip', 'ip', { windowMs }), { message: ' EN ' }).message).toBe(
      `Origin exceeded the limit of 120 requests per ${words}. Wait 17s before retrying.`,
    );
  });

  test("takes its message from the app's function", () => {
    const message = ({ decision, retryAfterSeconds }) => `${decision.policy} ${retryAfterSeconds}`;
    expect(detail(refused('api', 'bearer'), { message })).toMatchObject({
      scope: 'token',
      message: 'api 17',
    });
  });
});

test("the Laravel contract's reset time is never before the wait ends", () => {
  expect(refuse(laravelContract(), [refused('a', 'ip')]).headers['X-RateLimit-Reset']).toBe('1000018');
});

describe('the IETF fields, read by another parser than the one that wrote them', () => {
  const decisions = [
    passed('burst', 'ip'),
    passed('say "a\\b"', 'token', { limit: 2 ** 53 - 1, windowMs: 1500, cost: 5 }),
  ];
  const read = (contract, name) =>
    decodeList(contract.headers(decisions)[name]).map(({ value, params }) => [value, params]);

  test('draft 11', () => {
    expect(read(ietfContract(), 'RateLimit-Policy')).toEqual([
      ['burst', { q: 120, w: 60 }],
      ['say "a\\b"', { q: 999_999_999_999_999, w: 2 }],
    ]);
    expect(read(ietfContract(), 'RateLimit').map(([, params]) => params)).toEqual(
      Array(2).fill({ r: 42, t: 17 }),
    );
  });

  test('draft 12', () => {
    expect(read(ietfContract({ draft: '12' }), 'RateLimit').map(([, params]) => params)).toEqual([
      { a: 42, w: 17 },
      { a: 42, w: 17, c: 5 },
    ]);
  });

  test('pk is the same opaque bytes in both fields, and differs by caller', () => {
    const contract = ietfContract({ pk: true });
    const keys = (name) => read(contract, name).map(([, { pk }]) => Buffer.from(pk).toString('latin1'));
    expect(keys('RateLimit')).toEqual(keys('RateLimit-Policy'));
    expect(keys('RateLimit')[0]).toHaveLength(12);
    expect(keys('RateLimit')[0]).not.toContain('203');
    const [mine, theirs] = ['a', 'b'].map(
      (subject) => contract.headers([passed('p', 'ip', { subject })]).RateLimit,
    );
    expect(mine).not.toBe(theirs);
  });

  test('are an addition to any other contract', () => {
    const contract = withIetfFields(laravelContract());
    expect(Object.keys(contract.headers(decisions))).toEqual([
      'X-RateLimit-Limit',
      'X-RateLimit-Remaining',
      'RateLimit-Policy',
      'RateLimit',
    ]);
    expect(refuse(contract, [refused('a', 'ip')]).body).toEqual({ message: 'Too Many Attempts.' });
  });
});

test('problem details tell a quota from a ban from an outage', () => {
  const problem = (fragment, title, status, violated) => ({
    type: `https://iana.org/assignments/http-problem-types#${fragment}`,
    title,
    status,
    detail: expect.any(String),
    'violated-policies': violated,
  });
  const over = [refused('a', 'ip'), passed('b', 'ip'), refused('c', 'ip')];
  expect(refuse(ietfContract(), over).body).toEqual(
    problem('quota-exceeded', 'Quota Exceeded', 429, ['a', 'c']),
  );
  expect(refuse(ietfContract(), [refused('a', 'ip', { banned: true })]).body).toEqual(
    problem('abnormal-usage-detected', 'Abnormal Usage Detected', 429, ['a']),
  );
  expect(serviceUnavailable(ietfContract(), 'store', 1, 0, 0).body).toEqual(
    problem('temporary-reduced-capacity', 'Temporary Reduced Capacity', 503, []),
  );
});

import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { days, hours, ietfContract, minutes, scopedContract, seconds } from 'nestjs-scoped-rate-limit';
import { serviceUnavailable, tooManyRequests } from '../../lib/contracts/respond.js';
import { unitOf } from '../../lib/meters/quota/billing.js';
import { runs } from '../support/fuzz.js';

const NOW_MS = Date.parse('2040-02-10T11:12:13Z');

const WRITERS = {
  en: [scopedContract({ message: 'en' }), (body) => body.detail.message],
  pt: [scopedContract(), (body) => body.detail.message],
  ietf: [ietfContract({ jitter: false }), (body) => body.detail],
};

function messageOf(writer, terms) {
  const [contract, read] = WRITERS[writer];
  const decision = {
    ...{ policy: 'ip', by: 'ip', subject: '203.0.113.7', allowed: false, banned: false, cost: 1 },
    ...{ limit: 5, windowMs: 60_000, remaining: 0, retryAfterMs: 17_000, resetMs: 17_000, ...terms },
  };
  return read(tooManyRequests(contract, [decision], NOW_MS, 0).body);
}

const UNIT_MS = {
  ...{ millisecond: 1, second: 1000, minute: 60_000, hour: 3_600_000, day: 86_400_000 },
  ...{ milissegundo: 1, segundo: 1000, minuto: 60_000, hora: 3_600_000, dia: 86_400_000 },
};

/** Reads a duration as its reader would, and fails on bad grammar or on a count that calls for a larger unit. */
function readDuration(text, isPortuguese) {
  if (text in UNIT_MS) return UNIT_MS[text];
  const list = isPortuguese ? /^(.+, )*.+ e [^ ]+ \w+$|^[^ ]+ \w+$/ : /^(.+, )*.+ and [^ ]+ \w+$|^[^ ]+ \w+$/;
  expect(text).toMatch(list);
  let totalMs = 0;
  for (const part of text.split(/, | and | e /)) {
    expect(part).toMatch(isPortuguese ? /^[1-9]\d*(,\d{0,2}[1-9])? \w+$/ : /^[1-9]\d*(\.\d{0,2}[1-9])? \w+$/);
    const [digits, word] = part.split(' ');
    const count = Number(digits.replace(',', '.'));
    const unitMs = UNIT_MS[word.replace(/s$/, '')];
    expect([part, word.endsWith('s')]).toEqual([part, isPortuguese ? count >= 2 : count !== 1]);
    expect(count).toBeLessThan({ 1: 1000, 1000: 120, 60_000: 120, 3_600_000: 48 }[unitMs] ?? Infinity);
    totalMs += count * unitMs;
  }
  return Math.round(totalMs);
}

const durationsMs = fc
  .array(fc.tuple(fc.integer({ min: 1, max: 130 }), fc.constantFrom(100, ...Object.values(UNIT_MS))), {
    minLength: 1,
    maxLength: 3,
  })
  .map((parts) => parts.reduce((sum, [count, unitMs]) => sum + count * unitMs, 0));

describe.each(Object.keys(WRITERS))('a message (%s)', (writer) => {
  const isPortuguese = writer === 'pt';
  const RATE = /limite? (?:of|de) (\d+) (\w+) (?:per|por) (.+?)(?: was exceeded)?\. [A-Z]/;

  test('states any limit and window exactly, in natural units and with correct plurals', () => {
    const meters = fc.constantFrom({}, { meter: 'bucket', burst: 7 });
    const property = fc.property(
      fc.constantFrom(1, 2, 120),
      durationsMs,
      meters,
      (limit, windowMs, meter) => {
        const message = messageOf(writer, { limit, windowMs, ...meter });
        const [, count, noun, window] = RATE.exec(message);
        const nouns = isPortuguese ? ['requisicao', 'requisicoes'] : ['request', 'requests'];
        expect([Number(count), noun]).toEqual([limit, nouns[limit === 1 ? 0 : 1]]);
        expect(readDuration(window, isPortuguese)).toBe(windowMs);
        expect(window).not.toMatch(/^1 \w+$/);
        expect(message).toMatch(/^[ -~]+$/);
      },
    );
    fc.assert(property, runs(500));
  });

  test('names a period of any length', () => {
    const NAMES = [
      [hours(1), hours(1), 'hour', 'hora'],
      [hours(23), hours(25), 'day', 'dia'],
      [days(7), days(7), 'week', 'semana'],
      [days(28), days(31), 'month', 'mes'],
      [days(365), days(366), 'year', 'ano'],
      [days(8), days(27), 'billing period', 'periodo de cobranca'],
      [days(32), days(364), 'billing period', 'periodo de cobranca'],
      [days(367), days(1100), 'billing period', 'periodo de cobranca'],
    ];
    const periods = fc
      .constantFrom(...NAMES)
      .chain(([min, max, ...names]) => fc.tuple(fc.integer({ min, max }), fc.constant(names)));
    const property = fc.property(periods, ([windowMs, [en, pt]]) => {
      const period = unitOf({ startMs: 0, endMs: windowMs });
      const message = messageOf(writer, { meter: 'quota', windowMs, period });
      expect(RATE.exec(message)[3]).toBe(isPortuguese ? pt : en);
    });
    fc.assert(property, runs(200));
  });

  test('gives the end of any wait of over an hour as a date, to the minute', () => {
    const property = fc.property(durationsMs, fc.boolean(), (extraMs, banned) => {
      const retryAfterMs = hours(1) + extraMs;
      const message = messageOf(writer, { retryAfterMs, banned });
      const [, date, time] = / (?:on|em) ([\d/-]{10}) (?:at|as) (\d\d:\d\d) UTC\.$/.exec(message);
      const statedMs = Date.parse(`${date.split('/').reverse().join('-')}T${time}Z`);
      expect(statedMs - (NOW_MS + retryAfterMs)).toBeGreaterThanOrEqual(-seconds(1));
      expect(statedMs - (NOW_MS + retryAfterMs)).toBeLessThan(minutes(1));
      expect(/renews|renova/.test(message)).toBe(!banned);
    });
    fc.assert(property, runs(200));
  });

  test('is still written when the wait ends beyond any date', () => {
    expect(messageOf(writer, { retryAfterMs: Number.MAX_SAFE_INTEGER })).toMatch(/9999.* 23:59 UTC\.$/);
  });
});

test('an IETF message never names a shorter wait than Retry-After, nor one that is a minute longer', () => {
  const property = fc.property(fc.integer({ min: 1, max: 3600 }), (wait) => {
    const outage = serviceUnavailable(WRITERS.ietf[0], 'capacity', seconds(wait), NOW_MS, 0).body.detail;
    for (const message of [outage, messageOf('ietf', { retryAfterMs: seconds(wait) })]) {
      const extraMs = readDuration(/Retry in (.+)\.$/.exec(message)[1], false) - seconds(wait);
      expect(extraMs).toBeGreaterThanOrEqual(0);
      expect(extraMs).toBeLessThan(wait > 120 ? minutes(1) : 1);
    }
  });
  fc.assert(property, runs(200));
});

test.each([
  [{ windowMs: 1500 }, '5 requests per 1.5 seconds', '5 requisicoes por 1,5 segundo'],
  [{ windowMs: hours(36) }, '5 requests per 36 hours', '5 requisicoes por 36 horas'],
  [
    { windowMs: minutes(150) },
    '5 requests per 2 hours and 30 minutes',
    '5 requisicoes por 2 horas e 30 minutos',
  ],
  [{ limit: 1, unit: 'exports' }, '1 per minute for exports', '1 por minuto para exports'],
  [{ limit: 1, meter: 'concurrency' }, '1 request at a time', '1 requisicao por vez'],
  [{ meter: 'concurrency' }, '5 requests at once', '5 requisicoes simultaneas'],
  [{ meter: 'concurrency', unit: 'jobs' }, '5 jobs at once', '5 jobs ao mesmo tempo'],
  [{ meter: 'bucket', burst: 1, cost: 2, neverFits: true }, '1 request at once', '1 requisicao de uma vez'],
])('%j reads "%s"', (terms, en, pt) => {
  expect(messageOf('en', terms)).toContain(`the limit of ${en}. `);
  expect(messageOf('pt', terms)).toContain(`limite de ${pt}. `);
  expect(messageOf('ietf', terms)).toContain(`limit of ${en}`);
});

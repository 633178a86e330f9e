import { expect, it } from '@jest/globals';
import { flood } from '../support/flood.js';
import { repeat, until } from '../support/http.js';
import { startSample } from './support/sample.js';

it('sheds reports and goes on charging when reports flood its database, with nothing set', async () => {
  const api = await startSample();
  const token = await api.tokenOf('acme');
  for (const policy of ['ip', 'token']) await api.limiter.setLimit(policy, 100_000);
  const report = () => api.get('/v1/reports/revenue', { token });
  const charge = async () =>
    (await api.post('/v1/charges', { token, body: { customerId: 1, amountCents: 100 } })).status;

  const stop = flood(report);
  let reports, charges, metrics;
  try {
    await until(() => api.logs.some((line) => line.startsWith('warn: RL_OVERLOADED')), 20_000);
    metrics = (await api.get('/metrics')).body;
    charges = await repeat(5, charge);
  } finally {
    reports = await stop();
  }

  expect(Object.keys(reports)).toEqual(['200', '503']);
  // A long pause of the machine may cost one.
  const charged = charges.filter((status) => status === 201).length;
  expect(charged).toBeGreaterThanOrEqual(4);
  expect(metrics).toMatch(/^rate_limit_capacity_overloaded\{.*\} 1$/m);
  expect(metrics).toMatch(/^rate_limit_shed_total\{reason="capacity",priority="low".*\} [1-9]/m);
  await until(() => api.logs.some((line) => line.startsWith('log: The overload is over')));
  expect((await report()).body).toEqual({ charges: charged, amountCents: 100 * charged });
}, 60_000);

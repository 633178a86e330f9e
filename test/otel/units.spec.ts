import { setTimeout } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { recordRateLimitMetrics } from 'nestjs-scoped-rate-limit/otel';
import { startApp } from '../support/app.js';
import { ipLimit } from '../support/controllers.js';
import { readPage } from '../support/docs.js';
import { until } from '../support/http.js';
import { useRedis } from '../support/redis.js';

const redis = useRedis();

@Controller()
class Reports {
  @Get() build() {
    return setTimeout(20);
  }
}

/** The unit of each instrument, as the table in the docs gives it. */
const documentedUnits = () =>
  [...readPage('docs/observability.md').matchAll(/^\| (`.+?`) +\| `(\{\w+\}|s)` /gm)].flatMap(
    ([, names, unit]) => names.match(/[\w.]+/g).map((name) => [`rate_limit.${name}`, unit]),
  );

test('every instrument has its documented unit, which does not change its name in Prometheus', async () => {
  const { app, get } = await startApp({
    controllers: [Reports],
    options: {
      ...ipLimit(10_000, { ban: { afterRefusals: 1, forMs: 1000 } }),
      store: redisStore(redis.url, { timeoutMs: 5000 }),
      capacity: { maxInFlight: 1, maxWaitMs: 5000 },
    },
  });
  const exporter = new PrometheusExporter({ preventServerStart: true });
  recordRateLimitMetrics(app, new MeterProvider({ readers: [exporter] }));
  // A histogram has no series until a request has waited.
  const collected = await until(async () => {
    await Promise.all([get('/'), get('/')]);
    const { resourceMetrics } = await exporter.collect();
    const names = resourceMetrics.scopeMetrics[0].metrics.map(({ descriptor }) => descriptor.name);
    return names.includes('rate_limit.capacity.wait') && resourceMetrics;
  });

  const units = collected.scopeMetrics[0].metrics.map(({ descriptor }) => [descriptor.name, descriptor.unit]);
  expect(Object.fromEntries(units)).toEqual(Object.fromEntries(documentedUnits()));
  const exported = new PrometheusSerializer()
    .serialize(collected)
    .matchAll(/^# TYPE (rate_limit\w+?)(_total)? /gm);
  expect(Array.from(exported, ([, name]) => name)).toEqual(units.map(([name]) => name.replaceAll('.', '_')));
});

import type { INestApplicationContext } from '@nestjs/common';
import { metrics, type MeterProvider } from '@opentelemetry/api';
import { Engine } from '../nest/engine.js';
import { recordCapacity } from './capacity.js';

const LATENCY_BOUNDS_S = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1];

/**
 * Records OpenTelemetry metrics for the app's rate limiter. No attribute identifies a client.
 * Call it once, after the meter provider is set up. It returns the function that stops the recording.
 */
export function recordRateLimitMetrics(
  app: Pick<INestApplicationContext, 'get'>,
  provider: MeterProvider = metrics.getMeterProvider(),
): () => void {
  const { signals, store, settings, shedding } = app.get(Engine, { strict: false });
  const meter = provider.getMeter('nestjs-scoped-rate-limit');
  // Units in braces are annotations, which no exporter adds to a name. A gauge with the unit `1` would get `_ratio`.
  const counter = (name: string, unit: string, description: string): ReturnType<typeof meter.createCounter> =>
    meter.createCounter(`rate_limit.${name}`, { unit, description });

  const decisions = counter(
    'decisions',
    '{decision}',
    'What each policy decided. The results refused and banned are 429s.',
  );
  const shed = counter('shed', '{request}', 'Requests answered with 503.');
  const bans = counter('bans', '{ban}', 'Bans started.');
  const evictions = counter(
    'evictions',
    '{key}',
    'Unexpired keys that the memory store evicted because it was full.',
  );
  const failures = counter('store.failures', '{outage}', 'Outages of the store.');
  const fallbacks = counter(
    'store.fallbacks',
    '{operation}',
    'Store operations that failed or timed out outside an outage, so that onStoreFailure applied.',
  );
  const risks = counter(
    'store.risks',
    '{event}',
    'Times that the store may have lost counts, as in a restart or a failover.',
  );
  const latency = meter.createHistogram('rate_limit.store.duration', {
    description: 'How long the shared store took to answer.',
    unit: 's',
    advice: { explicitBucketBoundaries: LATENCY_BOUNDS_S },
  });
  const up = meter.createObservableGauge('rate_limit.store.up', {
    description: '1 while the store is available, and 0 during an outage.',
    unit: '{state}',
  });
  const observeUp: Parameters<typeof up.addCallback>[0] = (result) => result.observe(store.available ? 1 : 0);
  up.addCallback(observeUp);

  // A series that starts with its first event shows no increase, and so would raise no alert.
  for (const series of [failures, fallbacks, risks]) series.add(0);
  for (const reason of ['capacity', 'maintenance', 'store']) shed.add(0, { reason });
  if (shedding.capacity?.hasQueue)
    for (const priority of ['critical', 'low']) shed.add(0, { reason: 'capacity', priority });
  for (const { name: policy, ban } of settings.policies.values()) {
    const results = ['allowed', 'refused', 'would_refuse', ...(ban ? ['banned'] : [])];
    for (const result of results) decisions.add(0, { policy, result });
    if (ban) bans.add(0, { policy });
    evictions.add(0, { policy });
  }

  const stops = [
    () => up.removeCallback(observeUp),
    ...(shedding.capacity ? recordCapacity(meter, shedding.capacity.controller, signals) : []),
    signals.admissions.listen(({ policy }) => decisions.add(1, { policy, result: 'allowed' })),
    signals.storeLatenciesMs.listen((ms) => latency.record(ms / 1000)),
    signals.events.listen((event) => {
      if (event.type === 'refused' || event.type === 'would-refuse') {
        const { policy, banned } = event.decision;
        const result = event.type === 'would-refuse' ? 'would_refuse' : banned ? 'banned' : 'refused';
        decisions.add(1, { policy, result });
      } else if (event.type === 'banned') bans.add(1, { policy: event.decision.policy });
      else if (event.type === 'shed') {
        const { reason, priority } = event;
        shed.add(1, priority ? { reason, priority } : { reason });
      } else if (event.type === 'evicted') evictions.add(1, { policy: event.policy });
      else if (event.type === 'store-failed') failures.add(1);
      else if (event.type === 'fallback') fallbacks.add(1);
      else if (event.type === 'counts-at-risk') risks.add(1);
    }),
  ];
  return () => stops.forEach((stop) => stop());
}

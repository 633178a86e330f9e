import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { Controller } from '../features/shedding/controller.js';
import type { Signals } from '../limiter/events.js';

const WAIT_BOUNDS_S = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5];

/** Records the metrics of load shedding. Returns the functions that stop the recording. */
export function recordCapacity(meter: Meter, controller: Controller, signals: Signals): (() => void)[] {
  const gauge = (
    name: string,
    unit: string,
    description: string,
  ): ReturnType<Meter['createObservableGauge']> =>
    meter.createObservableGauge(`rate_limit.capacity.${name}`, { unit, description });
  const queued = gauge('queued', '{request}', 'Requests waiting in the queue.');
  const inFlight = gauge('in_flight', '{request}', 'Requests in flight that count against the limit.');
  const limit = gauge('limit', '{request}', 'The most requests that may be in flight.');
  const overloaded = gauge('overloaded', '{state}', '1 during a sustained overload, and otherwise 0.');
  const gauges = [queued, inFlight, limit, overloaded];
  const observe: BatchObservableCallback = (result) => {
    result.observe(queued, controller.queued);
    result.observe(inFlight, controller.inFlight);
    const maxInFlight = controller.maxInFlight(performance.now());
    if (maxInFlight < Infinity) result.observe(limit, maxInFlight);
    result.observe(overloaded, controller.overload.isOn ? 1 : 0);
  };
  meter.addBatchObservableCallback(observe, gauges);

  const wait = meter.createHistogram('rate_limit.capacity.wait', {
    description: 'Time in the queue, for requests that were then served.',
    unit: 's',
    advice: { explicitBucketBoundaries: WAIT_BOUNDS_S },
  });
  const wouldShed = meter.createCounter('rate_limit.would_shed', {
    description: 'Requests that load shedding would have answered with 503, in a dry run.',
    unit: '{request}',
  });
  wouldShed.add(0);
  return [
    () => meter.removeBatchObservableCallback(observe, gauges),
    signals.waitsMs.listen((ms) => wait.record(ms / 1000)),
    signals.events.listen((event) => {
      if (event.type === 'would-shed') wouldShed.add(1, event.priority && { priority: event.priority });
    }),
  ];
}

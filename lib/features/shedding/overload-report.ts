import { performance } from 'node:perf_hooks';
import { coded } from '../../core/codes.js';
import type { Log } from '../../core/log.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { Controller } from './controller.js';

/** Tells the log and the listeners that an overload has begun or ended. */
export function reportOverload(controller: Controller, { signals, switches }: Limiter, log: Log): void {
  const { overload, queued, inFlight } = controller;
  const isDryRun = switches.enforcement !== 'on';
  if (overload.isOn) {
    log.warn(
      coded(
        'RL_OVERLOADED',
        `This process receives more requests than it can serve (${queued} queued, ${inFlight} in flight). ` +
          `Those that wait too long ${isDryRun ? 'would get' : 'get'} a 503.`,
      ),
    );
    const maxInFlight = controller.maxInFlight(performance.now());
    signals.events.send({ type: 'overload-started', queued, inFlight, maxInFlight });
    return;
  }
  const { shed } = overload;
  const durationMs = Math.round(overload.lastShedAt - overload.startedAt);
  log.log(
    `The overload is over after ${(durationMs / 1000).toFixed(1)} s. ` +
      `Requests that ${isDryRun ? 'would have been' : 'were'} shed: ${shed}.`,
  );
  signals.events.send({ type: 'overload-ended', durationMs, shed });
}

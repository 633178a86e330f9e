import { wallMsOf, type Clock } from '../../core/clock.js';
import type { Period } from '../hit.js';

/** The time until the period that follows this one. See `Calendar.presentPeriod` for a period that has yet to start. */
export function timeLeftMs({ startMs, endMs }: Period, clock: Clock): number {
  const wallMs = wallMsOf(clock);
  const stepBack = wallMs < startMs ? clock.stepBack : undefined;
  const keptForMs = stepBack === undefined ? Infinity : endMs - stepBack.wouldBeMs;
  return wallMs + keptForMs < startMs ? Math.ceil(keptForMs) : endMs - wallMs;
}

import { performance } from 'node:perf_hooks';
import { inBackground } from '../../core/background.js';
import { hours, minutes } from '../../core/durations.js';
import type { Stage } from '../hit.js';
import type { RememberedCounts } from './remembered-counts.js';

/** So many are offered at a time, which leaves the server room for requests. */
const ROUND = 128;
const [SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS] = [minutes(1), hours(1)];

/**
 * One lost count is a sign of more. So the process offers all that it remembers, and what only it knows, such as a
 * settlement, does not have to wait for the subject's next request here.
 */
export class Recovery {
  private isDue = false;
  private isRunning = false;
  private endedAt = -Infinity;
  private pauseMs = 0;

  constructor(private readonly offer: (key: string, stage: Stage) => Promise<unknown> | undefined) {}

  request(): void {
    // What is found during a recovery is most likely the same loss.
    this.isDue ||= !this.isRunning;
  }

  /** Called after each answer, so an idle process does nothing. */
  runIfDue(counts: RememberedCounts): void {
    if (!this.isDue) return;
    const sinceMs = performance.now() - this.endedAt;
    if (sinceMs < this.pauseMs) return;
    // A server that keeps evicting is not refilled again and again.
    const isRepeated = sinceMs < 2 * this.pauseMs;
    this.pauseMs = isRepeated ? Math.min(2 * this.pauseMs, LONGEST_PAUSE_MS) : SHORTEST_PAUSE_MS;
    this.isDue = false;
    void inBackground(() => this.run(counts));
  }

  private async run(counts: RememberedCounts): Promise<void> {
    this.isRunning = true;
    for (const stage of ['after-auth', 'before-auth'] as const) {
      const keys = counts[stage].keys();
      for (let from = 0; from < keys.length && !this.isDue; from += ROUND) {
        const offers = keys.slice(from, from + ROUND).map(async (key) => this.offer(key, stage));
        // It starts again once Redis answers.
        if ((await Promise.allSettled(offers)).every(({ status }) => status === 'rejected'))
          this.isDue = true;
      }
    }
    this.isRunning = false;
    this.endedAt = performance.now();
  }
}

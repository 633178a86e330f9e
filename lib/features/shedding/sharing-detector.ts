import type { Latencies } from './latencies.js';

/** The evidence that it takes, and the most that one request adds or removes. */
const EVIDENCE = 10;
const MOST_ADDED = 2;
const MOST_REMOVED = 4;
/** A shorter delay cannot be told from a busy process. */
const LEAST_DELAY_MS = 50;

/**
 * Tells when a route waits in the backlog of other routes, as on a shared pool: its requests are delayed about as
 * much as theirs. It sums the log-likelihood ratios (CUSUM), so a route whose latency varies takes more requests.
 */
export class SharingDetector {
  private evidence = 0;

  get isSharing(): boolean {
    return this.evidence > EVIDENCE;
  }

  /** Returns whether the request may have been delayed by the others. */
  add(latencyMs: number, { isKnown, usualMs, spreadMs }: Latencies, sharedDelayMs: number): boolean {
    if (sharedDelayMs < LEAST_DELAY_MS || !isKnown) {
      this.evidence = 0;
      return false;
    }
    const delayMs = latencyMs - usualMs;
    // Much more than their delay has another cause.
    if (delayMs > 2 * sharedDelayMs + spreadMs) return false;
    const variance = spreadMs ** 2 + sharedDelayMs ** 2 / 8;
    const ratio = ((delayMs - sharedDelayMs / 2) * sharedDelayMs) / variance;
    const change = Math.max(-MOST_REMOVED, Math.min(MOST_ADDED, ratio));
    this.evidence = Math.max(0, Math.min(2 * EVIDENCE, this.evidence + change));
    return this.evidence > 0;
  }
}

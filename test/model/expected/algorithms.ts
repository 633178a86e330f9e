import { sum } from './numbers.js';

const HOUR_MS = 3_600_000;

/*
 * An algorithm keeps one subject's count. `rule` is the policy with the limit that applies.
 *
 *   left(rule, atMs)      the units that would pass at that time, if nothing more is spent
 *   spend(rule, nowMs)    spends `rule.cost`, and returns the function that refunds it
 *   check(rule, nowMs)    optional: tells the model if the docs leave the present count open
 */

/** A list of hits, each of which counts until `endOf` says. */
function log(endOf) {
  const hits = new Set();
  return {
    left: (rule, atMs) => rule.limit - sum([...hits].map((hit) => (atMs < hit.endMs ? hit.cost : 0))),
    spend(rule, nowMs) {
      const hit = { cost: rule.cost, endMs: endOf(rule, nowMs) };
      hits.add(hit);
      return () => hits.delete(hit);
    },
  };
}

/**
 * A request's own limit sets the refill rate for all the time since the last change. Amounts are in units times the
 * window, which keeps them whole.
 */
function tokenBucket(model) {
  let last = { missing: 0, atMs: 0, expiresAtMs: 0 };
  const missingAt = (limit, atMs) => Math.max(0, last.missing - (atMs - last.atMs) * limit);
  function check({ limit }, nowMs) {
    if (limit > 0 && nowMs >= last.expiresAtMs && missingAt(limit, nowMs) > 0)
      model.unspecified('whether a token bucket has expired that only a higher limit would have refilled');
  }
  function add(amount, rule, nowMs) {
    const { limit, burst, windowMs } = rule;
    check(rule, nowMs);
    const missing = Math.max(0, missingAt(limit, nowMs) + amount);
    const fillMs = limit && (burst * windowMs) / limit;
    last = { missing, atMs: nowMs, expiresAtMs: nowMs + Math.max(windowMs, fillMs) };
  }
  return {
    check,
    left: ({ limit, burst, windowMs }, atMs) =>
      limit === 0 ? 0 : burst - Math.ceil(missingAt(limit, atMs) / windowMs),
    spend(spent, spentMs) {
      const amount = spent.cost * spent.windowMs;
      add(amount, spent, spentMs);
      return (rule, nowMs) => {
        if (missingAt(rule.limit, nowMs) === 0) return;
        if (nowMs > spentMs)
          model.unspecified('how much of a hit a token bucket refunds once it has refilled a little');
        add(-amount, rule, nowMs);
      };
    },
  };
}

/** When a hit that is charged at `nowMs` stops counting. */
export const END_OF_HIT = {
  window: (rule, nowMs) => nowMs + rule.windowMs,
  bucket: ({ windowMs, burst, limit }, nowMs) => nowMs + Math.max(1000, (windowMs * burst) / limit),
  quota: (_rule, nowMs) => nowMs - (nowMs % HOUR_MS) + HOUR_MS,
  concurrency: () => Infinity,
};

export const newCount = (algorithm, model) =>
  algorithm === 'bucket' ? tokenBucket(model) : log(END_OF_HIT[algorithm]);

import { configError, optional, readDuration, readOptions } from '../core/validation.js';
import { readBurst, type PlanTerms } from '../meters/amount.js';
import { meterOf, readMetering } from '../meters/meters.js';
import { inheritedBan } from './inherited-block.js';
import { readComputedLimit, type Policy } from './policy.js';

/** The validated result of a limit function. */
export interface Plan {
  readonly limit: number;
  readonly windowMs: number | undefined;
  readonly burst: number | undefined;
}

/** An app has a few plans. One that computes a window for each client must not exhaust memory. */
const MAX_BUDGETS = 100;

export function readPlan(value: unknown, name: string): Plan {
  if (typeof value !== 'object' || value === null)
    return { limit: readComputedLimit(value, name), windowMs: undefined, burst: undefined };
  const { limit, windowMs, burst } = readOptions(value as PlanTerms, name, ['limit', 'windowMs', 'burst']);
  return {
    limit: readComputedLimit(limit, `${name}: limit`),
    windowMs: optional(windowMs, `${name}: windowMs`, readDuration),
    burst: optional(burst, `${name}: burst`, readBurst),
  };
}

/** Whether a plan can make a token bucket of the policy's sliding window. */
export const mayGainBurst = ({ meter, ban }: Policy): boolean => meter === undefined && !ban?.perBucket;

/**
 * The budgets of plans whose window or algorithm differs from their policy's. Each has its policy's id, and so its overrides and
 * bans. Its buckets are separate, since a log cannot be read under two windows.
 */
export class PlanBudgets {
  private readonly byPolicy = new Map<Policy, Map<string, Policy>>();

  /** `name` says where the plan comes from, for errors. */
  of(policy: Policy, plan: Omit<Plan, 'limit'>, name: string): Policy {
    const { windowMs = policy.windowMs } = plan;
    const gainsBurst = plan.burst !== undefined && policy.burst === undefined;
    if (windowMs === policy.windowMs && !gainsBurst) return policy;
    const { isSlot, isLasting } = meterOf(policy);
    if (isSlot || isLasting || (gainsBurst && !mayGainBurst(policy))) {
      throw configError(
        'RL_INVALID_OPTION',
        `${name} has a windowMs or a burst, which do not go with the period, concurrent or blockMs of its policy. ` +
          'Return only a limit, or use a separate policy for this plan.',
      );
    }

    const budgets = this.byPolicy.get(policy) ?? new Map<string, Policy>();
    const key = `${windowMs} ${gainsBurst}`;
    let budget = budgets.get(key);
    if (budget === undefined) {
      const metering = gainsBurst ? readMetering({ windowMs, burst: plan.burst }, name) : { windowMs };
      const derived = { ...policy, ...metering, planTag: windowMs === policy.windowMs ? '' : `w${windowMs}` };
      budget = { ...derived, ban: inheritedBan(policy, derived) };
      if (budgets.size >= MAX_BUDGETS) budgets.clear();
      this.byPolicy.set(policy, budgets.set(key, budget));
    }
    return budget;
  }

  /** The plan budgets that this process has seen. */
  knownOf(policy: Policy): Policy[] {
    return [...(this.byPolicy.get(policy)?.values() ?? [])];
  }
}

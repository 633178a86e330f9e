import type { Policy } from '../policy/policy.js';
import type { SharedSwitches } from './shared-switches.js';

/** An app has a few plans. One that works out a window for each subject must not fill the store. */
export const MAX_WINDOWS = 32;

const prefixOf = ({ id }: Policy): string => `window:${id}:`;

/**
 * The windows that the plans of each policy have had, in any process. A plan with a window of its own counts in
 * buckets of its own, which `reset` and `inspect` have to find without a request. Each is kept as a switch.
 */
export class PlanWindows {
  /** The names of the switches, from the store and from this process. */
  private names = new Set<string>();
  private readonly unconfirmed = new Set<string>();
  /** The budgets that have been looked at since the switches were last read. */
  private checked = new WeakSet<Policy>();

  constructor(private readonly switches: SharedSwitches) {
    switches.follow((values) => {
      this.names = new Set([...Object.keys(values), ...this.unconfirmed]);
      this.unconfirmed.clear();
      this.checked = new WeakSet();
    });
  }

  /** Records a plan's budget that is about to be charged. */
  add(budget: Policy): void {
    if (this.checked.has(budget)) return;
    this.checked.add(budget);
    const name = prefixOf(budget) + budget.windowMs;
    if (this.names.has(name) || this.known(budget).length >= MAX_WINDOWS) return;
    this.names.add(name);
    this.unconfirmed.add(name);
    this.switches.mark(name);
  }

  /** With `MAX_WINDOWS` of them, there may be more. */
  async of(policy: Policy): Promise<number[]> {
    // In an outage, the call that asks will fail or fall back by itself.
    await this.switches.refresh().catch(() => undefined);
    return this.known(policy);
  }

  /** Those that this process has heard of so far. */
  known(policy: Policy): number[] {
    const prefix = prefixOf(policy);
    return [...this.names].flatMap((name) =>
      name.startsWith(prefix) ? Number(name.slice(prefix.length)) : [],
    );
  }
}

import type { Refusal } from '../contracts/contract.js';
import { inBackground } from '../core/background.js';
import type { Log } from '../core/log.js';

const INTERVAL_MS = 10_000;
const SHOWN = 3;

/** No access logger sees what the gate refuses, so this logs the first refusal and then a line every ten seconds. */
export class RefusalSummary {
  /** By route, and then by policy or by the reason of a 503. */
  private readonly counts = new Map<string, Map<string, { kind: string; count: number }>>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly log: Log) {}

  add(refusal: Refusal, route: string): void {
    const isOutage = refusal.kind === 'outage';
    const cause = isOutage ? `@${refusal.reason}` : refusal.decision.policy;
    const byCause = this.counts.get(route) ?? this.counts.set(route, new Map()).get(route)!;
    const known = byCause.get(cause);
    if (known !== undefined) {
      known.count++;
      return;
    }
    const kind = `${refusal.status} on ${route} (${isOutage ? refusal.reason : `policy '${cause}'`})`;
    byCause.set(cause, { kind, count: 1 });
    if (this.timer === undefined) this.tick();
  }

  close(): void {
    clearTimeout(this.timer);
    this.write();
  }

  private tick(): void {
    const isQuiet = this.counts.size === 0;
    this.timer = isQuiet ? undefined : inBackground(() => setTimeout(() => this.tick(), INTERVAL_MS).unref());
    this.write();
  }

  private write(): void {
    const kinds = [...this.counts.values()]
      .flatMap((it) => [...it.values()])
      .sort((one, other) => other.count - one.count);
    if (kinds.length === 0) return;
    this.counts.clear();
    const total = kinds.reduce((sum, { count }) => sum + count, 0);
    const most = kinds.slice(0, SHOWN).map(({ kind, count }) => `${count} x ${kind}`);
    const more = kinds.length > SHOWN ? ', and others' : '';
    this.log.log(`The gate refused ${total} request${total === 1 ? '' : 's'}: ${most.join(', ')}${more}.`);
  }
}

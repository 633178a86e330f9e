import type { Refusal } from '../contracts/contract.js';
import { inBackground } from '../core/background.js';
import { detach } from '../core/detach.js';
import type { Log } from '../core/log.js';
import type { Decision } from '../limiter/decision.js';
import { meterOf } from '../meters/meters.js';

const INTERVAL_MS = 10_000;
const SHOWN_ROUTES = 3;
const SHOWN_SUBJECTS = 10;
const MAX_SUBJECTS = 2000;

interface Tally<T> {
  count: number;
  /** What the first of them was. */
  readonly first: T;
}

/** Counts things by a key. When it is full, the less frequent half makes room, so the most frequent stay. */
class Tallies<T> {
  total = 0;
  private byKey = new Map<string, Tally<T>>();

  add(key: string, first: T): void {
    this.total++;
    const known = this.byKey.get(key);
    if (known !== undefined) {
      known.count++;
      return;
    }
    if (this.byKey.size >= MAX_SUBJECTS) this.byKey = new Map(this.most(MAX_SUBJECTS / 2));
    this.byKey.set(detach(key), { count: 1, first });
  }

  most(count: number): [string, Tally<T>][] {
    return [...this.byKey].sort(([, one], [, other]) => other.count - one.count).slice(0, count);
  }
}

function talliesOf<T>(all: Map<string, Tallies<T>>, name: string): Tallies<T> {
  let tallies = all.get(name);
  if (tallies === undefined) all.set(name, (tallies = new Tallies()));
  return tallies;
}

const requests = (count: number): string => `${count} request${count === 1 ? '' : 's'}`;

/** `parts` with their counts, and a word for what they leave out of the `total`. */
function listOf(parts: [count: number, text: string][], total: number): string {
  const shown = parts.reduce((sum, [count]) => sum + count, 0);
  return (
    parts.map(([count, text]) => `${count} x ${text}`).join(', ') + (shown < total ? ', and others' : '')
  );
}

/**
 * Logs the first refusal, and then sums every ten seconds: one line by route, and one for each policy with the
 * subjects that it has refused most. A subject is an IP address or a hash.
 */
export class RefusalSummary {
  /** For each route, by the policy or by the reason of a 503. */
  private readonly byRoute = new Map<string, Tallies<Refusal['status']>>();
  /** For each policy, by the subject. */
  private readonly byPolicy = new Map<string, Tallies<Decision>>();
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    private readonly log: Log,
    private readonly verb = 'Refused',
  ) {}

  add(refusal: Refusal, route: string): void {
    if (this.isClosed) return;
    if (refusal.kind === 'outage') talliesOf(this.byRoute, route).add(refusal.reason, refusal.status);
    else {
      talliesOf(this.byRoute, route).add(refusal.decision.policy, refusal.status);
      for (const it of refusal.violated) talliesOf(this.byPolicy, it.policy).add(it.subject, it);
    }
    if (this.timer === undefined) this.tick();
  }

  /** Adds one policy's refusal, which may be one of several for its request. */
  addDecision(decision: Decision): void {
    if (this.isClosed) return;
    talliesOf(this.byPolicy, decision.policy).add(decision.subject, decision);
    if (this.timer === undefined) this.tick();
  }

  close(): void {
    this.isClosed = true;
    clearTimeout(this.timer);
    this.write();
  }

  private tick(): void {
    const isQuiet = this.byRoute.size === 0 && this.byPolicy.size === 0;
    this.timer = isQuiet ? undefined : inBackground(() => setTimeout(() => this.tick(), INTERVAL_MS).unref());
    this.write();
  }

  private write(): void {
    const kinds = [...this.byRoute].flatMap(([route, causes]) =>
      causes
        .most(SHOWN_ROUTES)
        .map(([cause, { count, first: status }]): [number, string] => [
          count,
          `${status} on ${route} (${status === 429 ? `policy '${cause}'` : cause})`,
        ]),
    );
    const total = [...this.byRoute.values()].reduce((sum, it) => sum + it.total, 0);
    const most = kinds.sort(([one], [other]) => other - one).slice(0, SHOWN_ROUTES);
    if (total > 0) this.log.log(`Refused ${requests(total)}: ${listOf(most, total)}.`);

    for (const [policy, subjects] of this.byPolicy) {
      const parts = subjects.most(SHOWN_SUBJECTS).map(([subject, { count, first }]): [number, string] => {
        const shutOut = first.blocked ? 'blocked' : 'banned';
        const why = first.banned ? shutOut : `${first.limit} ${meterOf(first).span(first, 'en')}`;
        return [count, `${subject} (${why})`];
      });
      this.log.log(
        `${this.verb} ${requests(subjects.total)} by policy '${policy}': ${listOf(parts, subjects.total)}.`,
      );
    }
    this.byRoute.clear();
    this.byPolicy.clear();
  }
}

import { addressSubject } from '../caller/address.js';
import { forwardedBy } from '../caller/forwarded-by.js';
import { detach } from '../core/detach.js';
import type { HttpRequest } from '../core/http.js';
import type { Log } from '../core/log.js';
import type { Signals } from '../limiter/events.js';

/** So many different callers refused under one address show that it is a proxy's. */
const CALLERS = 5;
const MAX_SUSPECTS = 1000;
/** A platform has a few addresses. More than this, and it is callers who make up the header. */
const MAX_REPORTS = 3;

/** Notices that many callers are being refused under one address, because it is a proxy that the app has not named. */
export class ProxyWatch {
  private readonly suspects = new Map<string, Set<string>>();
  private readonly reported = new Set<string>();

  constructor(
    private readonly signals: Signals,
    private readonly log: Log,
  ) {}

  refused(reported: string | undefined, request: HttpRequest): void {
    if (reported === request.headers['x-forwarded-for'] && reported !== undefined) return;
    if (this.reported.size >= MAX_REPORTS || this.reported.has(reported ?? '')) return;
    const { caller, setting } = forwardedBy(reported, request) ?? {};
    if (caller === undefined) return;
    const address = addressSubject(reported || (request.socket.remoteAddress ?? ''), 128) ?? 'unknown';

    if (this.suspects.size >= MAX_SUSPECTS) this.suspects.clear();
    const callers = this.suspects.get(address) ?? new Set();
    this.suspects.set(detach(address), callers.add(detach(caller.slice(0, 100))));
    if (callers.size < CALLERS) return;

    this.suspects.delete(address);
    this.reported.add(detach(reported ?? ''));
    const who = address === 'unknown' ? 'a peer with no address' : address;
    this.log.error(
      `Many callers share one budget and are being refused, because their requests come through ${who}. ` +
        `If that is your proxy, set ${setting} in the options of RateLimitModule.`,
    );
    this.signals.events.send({ type: 'unnamed-proxy', address, setting: setting! });
  }
}

import { addressSubject } from './address.js';
import { detach } from '../core/detach.js';
import type { Log, Signals } from '../limiter/events.js';
import type { HttpRequest } from '../core/http.js';

/** So many different callers refused under one address show that it is a proxy's. */
const CALLERS = 5;
const MAX_SUSPECTS = 1000;
/** A platform has a few addresses. More than this, and it is callers who make up the header. */
const MAX_REPORTS = 3;
const MAX_HOPS = 16;

/** The headers that a proxy may send in place of `X-Forwarded-For`, and how to read each. */
const OTHER_HEADERS: Record<string, string> = {
  'x-real-ip': "request.headers['x-real-ip']",
  forwarded: 'request.headers.forwarded?.match(/.*for="?([^";,]+)/i)?.[1]',
};

/** Someone on whose behalf an address says that it calls, and the setting that would count that caller instead. */
export function forwardedBy(
  address: string | undefined,
  { headers, socket }: HttpRequest,
): { caller: string; setting: string } | undefined {
  const forwardedFor = headers['x-forwarded-for'] as string | undefined;
  if (forwardedFor !== undefined) {
    const hops = [
      socket.remoteAddress ?? '',
      ...forwardedFor
        .split(',')
        .slice(-MAX_HOPS)
        .reverse()
        .map((it) => it.trim()),
    ];
    const index = hops.indexOf(address ?? hops[0]!);
    // A proxy on the caller's own machine repeats the address.
    const next = index < 0 ? -1 : hops.findIndex((hop, at) => at > index && hop !== hops[index]);
    return next < 0 ? undefined : { caller: hops[next]!, setting: `proxies: ${next}` };
  }
  if (address && address !== socket.remoteAddress) return undefined;
  const name = Object.keys(OTHER_HEADERS).find((it) => headers[it] !== undefined);
  if (name === undefined) return undefined;
  return { caller: String(headers[name]), setting: `clientAddress: (request) => ${OTHER_HEADERS[name]}` };
}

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

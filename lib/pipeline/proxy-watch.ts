import { addressSubject } from '../caller/address.js';
import { forwardedBy, type Forwarding } from '../caller/forwarded-by.js';
import { instructionFor, type ProxyAdvice } from '../caller/proxy-advice.js';
import { coded } from '../core/codes.js';
import { detach } from '../core/detach.js';
import type { HttpRequest } from '../core/http.js';
import type { Log } from '../core/log.js';
import type { Signals } from '../limiter/events.js';

/** So many different clients, refused under IP addresses that forward for them, show that those are proxies'. */
const CLIENTS = 5;
const MAX_FORWARDERS = 1000;
/** A client can pose as a proxy, and must not fill the log. */
const MAX_REPORTS = 5;
/** Stands for all forwarders where a number or a header covers them, since a platform's edges vary. */
const ANY = '*';

/** Notices that many clients are being refused under the IP addresses of proxies that the app has not named. */
export class ProxyWatch {
  /** By the IP address that they were counted under. */
  private readonly clients = new Map<string, Set<string>>();
  private readonly reported = new Set<string>();

  constructor(
    private readonly advice: ProxyAdvice,
    private readonly signals: Signals,
    private readonly log: Log,
  ) {}

  refused(counted: string | undefined, request: HttpRequest): void {
    if (counted && counted === request.headers['x-forwarded-for']) return;
    const way = this.reported.size < MAX_REPORTS ? forwardedBy(counted, request) : undefined;
    if (way === undefined) return;
    const address = addressSubject(way.via[way.trusted]!, 128) ?? 'unknown';
    const forwarder = this.advice.needsList(way) ? address : ANY;
    if (this.reported.has(forwarder)) return;
    if (this.count(forwarder, way.client) < CLIENTS) return;
    this.reported.add(detach(forwarder));
    this.report(address, way);
  }

  private count(forwarder: string, client: string): number {
    if (this.clients.size >= MAX_FORWARDERS) this.clients.clear();
    const clients = this.clients.get(forwarder) ?? new Set();
    if (clients.size === 0) this.clients.set(detach(forwarder), clients);
    return clients.add(detach(client.slice(0, 100))).size;
  }

  private report(address: string, way: Forwarding): void {
    const setting = this.advice.settingFor(way, way.trusted + 1);
    const who = address === 'unknown' ? 'a peer with no IP address' : address;
    this.log.error(
      coded(
        'RL_PROXY_NOT_TRUSTED',
        'Many clients share rate limits and are being rejected, because their requests come through ' +
          `proxies such as ${who}. If that is your proxy, ${instructionFor(setting)}`,
      ),
    );
    this.signals.events.send({ type: 'unnamed-proxy', address, setting });
  }
}

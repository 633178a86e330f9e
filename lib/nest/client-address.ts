import { isPublicAddress } from '../core/address.js';
import type { Log } from '../core/events.js';
import type { HttpRequest } from './http.js';

const FIX =
  "List your proxies' addresses: app.set('trust proxy', '10.0.0.0/8') on Express, " +
  "new FastifyAdapter({ trustProxy: '10.0.0.0/8' }) on Fastify. Or set the clientAddress option.";

/** A chain of strangers (documentation addresses), longer than any real chain of proxies. */
const STRANGERS = Array.from({ length: 24 }, (_, hop) => `198.51.100.${hop + 1}`);

/** What the framework would call the address, had the request come with another `X-Forwarded-For`. */
function addressWith(request: HttpRequest, forwardedFor: string): string | undefined {
  const headers = { ...request.headers, 'x-forwarded-for': forwardedFor };
  const raw = { headers, socket: request.socket };
  return (Object.create(request, { headers: { value: headers }, raw: { value: raw } }) as HttpRequest).ip;
}

/** Reads the framework's `request.ip`, unless the app's trust in proxies would let a caller choose it. */
export class ClientAddress {
  /** Fastify does not show its setting, so it is found out by trial, on the first request through a proxy. */
  private trustsEveryHop: boolean | undefined;
  private warnedOfPeer = false;

  constructor(private readonly log: Log) {}

  of(request: HttpRequest): string | undefined {
    const { ip } = request;
    if (this.trustsEveryHop === undefined && ip !== undefined) this.tryTrust(request, ip);
    if (!this.trustsEveryHop) return ip;

    // Only the last entry is a proxy's word, and only if the peer can be a proxy of ours.
    const peer = request.socket.remoteAddress;
    const forwardedFor = request.headers['x-forwarded-for'];
    if (typeof forwardedFor !== 'string' || (peer !== undefined && isPublicAddress(peer))) return peer;
    return forwardedFor.slice(forwardedFor.lastIndexOf(',') + 1).trim();
  }

  private tryTrust(request: HttpRequest, ip: string): void {
    const { headers, socket } = request;
    if ((headers['x-forwarded-for'] ?? headers.forwarded ?? headers['x-real-ip']) === undefined) return;
    if (this.warnedOfPeer && ip === socket.remoteAddress) return;

    const chosen = addressWith(request, STRANGERS.join());
    if (chosen === socket.remoteAddress) {
      this.warnedOfPeer = true;
      return this.log.warn(
        'A request came with a forwarded address from a peer that the app does not trust as a proxy. ' +
          `If the app runs behind one, all callers share that proxy's budget. ${FIX}`,
      );
    }
    this.trustsEveryHop = chosen === STRANGERS[0];
    if (!this.trustsEveryHop) return;
    this.log.warn(
      'The app trusts every proxy hop, so a caller could choose its own address. The limiter believes ' +
        `only the last X-Forwarded-For entry, and only from a peer on a private network. ${FIX}`,
    );
  }
}

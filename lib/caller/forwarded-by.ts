import type { HttpRequest } from '../core/http.js';
import { addressSubject } from './address.js';
import { MAX_PROXIES } from './proxies.js';

/** The headers that a proxy may send in place of `X-Forwarded-For`, and the code that reads each. */
const OTHER_HEADERS: Record<string, string> = {
  'x-real-ip': "request.headers['x-real-ip']",
  // Without the anchor, a header with no `for` would take quadratic time.
  forwarded: 'request.headers.forwarded?.match(/^.*for="?([^";,]+)/i)?.[1]',
};

/** Proxies on one machine connect from 127.0.0.1. Another loopback address is a local client's own. */
const LOCAL_CLIENT = /^127\.(?!0\.0\.1$)/;

/** The proxy chain that a request reports. Its client can make the chain look longer, but never shorter. */
export interface Forwarding {
  /** The IP address at the far end. */
  readonly client: string;
  /** The hops before that, starting with the peer. */
  readonly via: readonly string[];
  /** How many of those the current setting trusts. The next one is counted. */
  readonly trusted: number;
  /** If the request has no `X-Forwarded-For`: the code that reads the header which names its client. */
  readonly headerCode?: string;
}

/** The entries of `X-Forwarded-For` that are read, nearest first. */
export function hopsOf(forwardedFor: string): string[] {
  const hops: string[] = [];
  for (let end = forwardedFor.length; end > 0 && hops.length < MAX_PROXIES;) {
    const comma = forwardedFor.lastIndexOf(',', end - 1);
    hops.push(forwardedFor.slice(comma + 1, end).trim());
    end = comma;
  }
  return hops;
}

/** The far end of the chain, from the hop at `start`. No proxy appends what is no IP address. */
export function farEnd(hops: readonly string[], start: number): number {
  const isAddress = (hop = ''): boolean => addressSubject(hop, 128) !== undefined;
  let end = start;
  while (!LOCAL_CLIENT.test(hops[end]!) && isAddress(hops[end + 1])) end++;
  return end;
}

/** The client that an IP address claims to forward for, through any number of proxies. Undefined if it claims none. */
export function forwardedBy(
  address: string | undefined,
  { headers, socket }: HttpRequest,
): Forwarding | undefined {
  const peer = socket.remoteAddress ?? '';
  const forwardedFor = headers['x-forwarded-for'] as string | undefined;
  if (forwardedFor !== undefined) {
    const hops = [peer, ...hopsOf(forwardedFor)];
    const index = hops.indexOf(address ?? peer);
    // A proxy on the client's own machine repeats the IP address.
    const next = index < 0 ? -1 : hops.findIndex((hop, at) => at > index && hop !== hops[index]);
    if (next < 0) return undefined;
    const end = farEnd(hops, next);
    return { client: hops[end]!, via: hops.slice(0, end), trusted: index };
  }
  if (address && address !== peer) return undefined;
  const name = Object.keys(OTHER_HEADERS).find((it) => headers[it] !== undefined);
  if (name === undefined) return undefined;
  return { client: String(headers[name]), via: [peer], trusted: 0, headerCode: OTHER_HEADERS[name] };
}

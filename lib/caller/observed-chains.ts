import { detach } from '../core/detach.js';
import { addressSubject, isPublicAddress } from './address.js';
import { farEnd, hopsOf } from './forwarded-by.js';
import { MAX_PROXIES } from './proxies.js';

/** So many forwarded requests are read in full, and so many IP addresses of each kind are kept. */
const SAMPLE = 1000;

function hasFewerEntries(forwardedFor: string, count: number): boolean {
  let comma = forwardedFor.length;
  for (let entries = 1; entries < count; entries++) {
    comma = forwardedFor.lastIndexOf(',', comma - 1);
    if (comma <= 0) return true;
  }
  return false;
}

/** How requests have reached the app so far. That decides which settings of proxies are safe. */
export class ObservedChains {
  /** The fewest entries that a request had in `X-Forwarded-For`. */
  shortest = MAX_PROXIES;
  private chainsRead = 0;
  /** Whether a client has connected straight from the internet. */
  private isExposed = false;
  /** The peers that have sent that header, and those that have sent a request without it. */
  private readonly forwardingPeers = new Set<string>();
  private readonly directPeers = new Set<string>();
  /** The far ends of chains, as `addressSubject` spells them. */
  private readonly clients = new Set<string>();

  /** Returns whether the request may show that an earlier setting is unsafe. */
  add(peer: string, forwardedFor: string | undefined): boolean {
    if (forwardedFor === undefined) {
      if (this.directPeers.size >= SAMPLE || this.directPeers.has(peer)) return false;
      this.directPeers.add(peer);
      // From a private network, it may be a proxy's health check.
      if (!isPublicAddress(peer)) return false;
      this.isExposed = true;
      this.addClient(peer);
      return true;
    }
    if (this.chainsRead >= SAMPLE && !hasFewerEntries(forwardedFor, this.shortest)) return false;
    const hops = hopsOf(forwardedFor);
    if (hops.length === 0) return false;
    const end = farEnd(hops, 0);
    this.chainsRead++;
    // A proxy's own request says nothing of its clients.
    if (hops[end] === peer) return false;
    this.shortest = Math.min(this.shortest, end + 1);
    this.forwardingPeers.add(peer);
    this.addClient(hops[end]!);
    return true;
  }

  /** Whether that IP address has sent requests of its own. */
  isClient(subject: string): boolean {
    return this.clients.has(subject);
  }

  /** Whether a peer other than `proxy` has connected with no sign of being a proxy. */
  hasDirectClient(proxy: string): boolean {
    for (const peer of this.directPeers) if (peer !== proxy && !this.forwardingPeers.has(peer)) return true;
    return this.isExposed;
  }

  hasPeerBesides(proxy: string): boolean {
    return [this.directPeers, this.forwardingPeers].some((peers) => peers.size > Number(peers.has(proxy)));
  }

  private addClient(address: string): void {
    this.clients.add(detach(addressSubject(address, 128) ?? ''));
  }
}

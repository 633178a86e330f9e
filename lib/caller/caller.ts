import type { HttpRequest, RequestSource } from '../core/http.js';
import { atOnce } from '../core/maybe-promise.js';
import type { ClientAddress } from './client-address.js';

/** The app's settings for telling clients apart. */
export interface CallerRules {
  readonly addresses: ClientAddress;
  readonly skip: ((request: HttpRequest) => boolean) | undefined;
}

/**
 * Where a request comes from, and whether it is exempt. `identify` and `askSkip` throw what a user-supplied function
 * throws.
 */
export class Caller {
  /** The subject for the client IP. */
  address = '';
  /** The client IP as it was reported. Undefined if `clientAddress` returned none, in which case the peer's is used. */
  reported: string | undefined = undefined;
  isExempt = false;
  /** Node forgets it when a stream of HTTP/2 is cancelled. */
  private readonly peer: string | undefined;
  private isAllowlisted = false;
  private forwardedFor: string | undefined = undefined;

  constructor(
    private readonly source: RequestSource,
    private readonly rules: CallerRules,
  ) {
    this.peer = source.incoming.socket.remoteAddress;
  }

  /** Whether the current client IP is likely to be the one that the guard will see. */
  get isKnownAtGate(): boolean {
    return this.reported !== undefined && !this.awaitsAddress;
  }

  /** Called at the gate, and again in the first guard, because middleware has run in between. */
  identify(): void {
    this.isExempt = false;
    if (this.address === '' || this.rules.addresses.mayHaveChanged(this.source.incoming, this.forwardedFor))
      this.locate();
    this.isExempt = this.isAllowlisted;
    if (this.rules.skip !== undefined) this.askSkip();
  }

  /** Call it only if the app has a `skip`. */
  askSkip(): void {
    this.isExempt ||= Boolean(atOnce(this.rules.skip!(this.source.request), 'skip', 'true or false'));
  }

  /** Whether the gate may apply what its IP address has used up, even on a route that looks exempt. */
  mayBeHeldAtGate(): boolean {
    try {
      if (this.address === '') this.identify();
    } catch {
      // The function reads what middleware has yet to set, and the peer stands in.
    }
    return !this.isExempt && !this.awaitsAddress;
  }

  /** Whether it came through a proxy for which middleware sets the client IP. */
  private get awaitsAddress(): boolean {
    return this.isPeer && this.rules.addresses.isProxyToMiddleware(this.peer);
  }

  private get hasLostPeer(): boolean {
    return this.peer !== undefined && this.source.incoming.socket.remoteAddress === undefined;
  }

  private get isPeer(): boolean {
    return !this.reported || this.reported === this.peer;
  }

  private locate(): void {
    const { addresses } = this.rules;
    const { incoming } = this.source;
    const before = this.address;
    const wasPeer = before !== '' && this.isPeer;
    this.forwardedFor = incoming.headers['x-forwarded-for'] as string | undefined;
    try {
      const reported = addresses.of(this.source, this.peer, this.forwardedFor);
      if (reported || !this.hasLostPeer) this.reported = reported;
    } finally {
      this.address = addresses.subjectOf(this.reported, this.peer);
    }
    if (before !== '' && before !== this.address) addresses.moved(wasPeer ? (this.peer ?? '') : undefined);
    this.isAllowlisted = addresses.isAllowlisted(this.reported, incoming);
  }
}

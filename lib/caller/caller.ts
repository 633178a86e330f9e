import { RateLimitConfigError } from '../core/validation.js';
import type { ClientAddress } from './client-address.js';
import type { HttpRequest } from '../core/http.js';

export interface CallerHost {
  readonly settings: { readonly skip?: (request: HttpRequest) => boolean };
  readonly addresses: ClientAddress;
}

/** Where a call comes from, and whether it is exempt. Its methods throw what a function of the app's throws. */
export class Caller {
  /** The subject of the caller's address. */
  address = '';
  /** The address as it was reported; undefined if the app's function gave none, and the peer stands in. */
  reported: string | undefined = undefined;
  /** Whether middleware has changed the address since the gate read it. */
  hasMoved = false;
  exempt = false;
  private allowlisted = false;
  private forwardedFor: unknown = undefined;

  constructor(private readonly host: CallerHost) {}

  /** The gate asks, and the first guard asks afresh: middleware has run in between. */
  identify(request: HttpRequest): void {
    this.exempt = false;
    if (this.address === '' || this.host.addresses.mayHaveChanged(request, this.forwardedFor))
      this.locate(request);
    this.exempt = this.allowlisted;
    this.askSkip(request);
  }

  askSkip(request: HttpRequest): void {
    const { skip } = this.host.settings;
    if (this.exempt || skip === undefined) return;
    const answer: unknown = skip(request);
    if (!(answer instanceof Promise)) return void (this.exempt = Boolean(answer));
    answer.catch(() => undefined);
    throw new RateLimitConfigError('skip returned a promise. It must return true or false.');
  }

  private locate(request: HttpRequest): void {
    const { addresses } = this.host;
    const before = this.address;
    this.forwardedFor = request.headers['x-forwarded-for'];
    try {
      this.reported = addresses.of(request);
    } finally {
      this.address = addresses.subjectOf(this.reported, request);
    }
    this.hasMoved ||= before !== '' && before !== this.address;
    if (this.hasMoved) addresses.changed();
    this.allowlisted = addresses.isAllowlisted(this.reported, request);
  }
}

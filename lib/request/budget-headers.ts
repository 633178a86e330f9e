import type { Contract, HeaderValues } from '../contracts/contract.js';
import { pairOf } from '../contracts/x-rate-limit.js';
import type { Decision, IsBetter } from '../limiter/decision.js';
import type { Reservation } from '../limiter/reservation.js';
import { rawOf, type HttpRequest, type HttpResponse } from '../core/http.js';
import { exposeHeaders, removeHeader, setHeaders, setPair } from './responses.js';

const NONE: HeaderValues = {};

function isSame(one: HeaderValues, other: HeaderValues): boolean {
  for (const name in one) if (one[name] !== other[name]) return false;
  for (const name in other) if (one[name] === undefined) return false;
  return true;
}

export interface HeadersHost {
  readonly settings: { readonly contract: Contract };
  /** Set if the contract shows one budget's `X-RateLimit` pair alone, which needs no decisions. */
  readonly choosePair: IsBetter | undefined;
}

/** Keeps the contract's headers on one response up to date, from stage to stage. */
export class BudgetHeaders {
  private shown = NONE;
  /** The figures in `shown`, if it is the pair of an admitted call. */
  private size = -1;
  private remaining = -1;
  /** Only a request that says where it comes from is a page's. */
  private readonly hasOrigin: boolean;

  constructor(
    private readonly host: HeadersHost,
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
  ) {
    this.hasOrigin = request.headers.origin !== undefined;
  }

  /** Whether it has nothing to remember: the next pair replaces this one, and no page waits to be shown either. */
  get isOnlyPair(): boolean {
    return this.host.choosePair !== undefined && !this.hasOrigin;
  }

  showHeld(reservation: Reservation, writesRaw: boolean): void {
    const { choosePair } = this.host;
    const best = choosePair && reservation.refusal === undefined ? reservation.best(choosePair) : undefined;
    if (best === undefined) return this.show(reservation.decisions, writesRaw);
    const { size, remaining } = best;
    if ((size !== this.size || remaining !== this.remaining) && !rawOf(this.response).headersSent) {
      this.size = size;
      this.remaining = remaining;
      setPair(this.response, (this.shown = pairOf(size, remaining)), writesRaw);
    }
    this.expose();
  }

  show(decisions: readonly Decision[], writesRaw: boolean): void {
    this.size = -1;
    this.replace(decisions.length === 0 ? NONE : this.host.settings.contract.headers(decisions), writesRaw);
    this.expose();
  }

  showRefusal(headers: HeaderValues): void {
    if (rawOf(this.response).headersSent) return;
    setHeaders(this.response, headers);
    this.expose();
    if (this.hasOrigin) exposeHeaders(this.request, this.response, headers);
  }

  /** Lets a page read them. The gate sets them before the app's CORS middleware has run, so it is done again. */
  expose(): void {
    if (this.hasOrigin && this.shown !== NONE) exposeHeaders(this.request, this.response, this.shown);
  }

  private replace(headers: HeaderValues, writesRaw: boolean): void {
    const { response, shown } = this;
    // Something else may have answered while the store was being asked.
    if ((shown !== NONE && isSame(headers, shown)) || rawOf(response).headersSent) return;
    this.shown = headers;
    if (shown !== NONE)
      for (const name in shown) if (headers[name] === undefined) removeHeader(response, name);
    if (headers !== NONE && this.host.choosePair) setPair(response, headers, writesRaw);
    else setHeaders(response, headers, writesRaw);
  }
}

import type { Contract, HeaderValues } from '../../contracts/contract.js';
import type { RefusalResponse } from '../../contracts/respond.js';
import { coded } from '../../core/codes.js';
import { hasBody, rawOf, type HttpRequest, type HttpResponse } from '../../core/http.js';
import { atOnce } from '../../core/maybe-promise.js';
import type { Decision } from '../../limiter/decision.js';
import { Call, type CallHost } from '../../pipeline/call.js';
import type { Ending } from '../../pipeline/ending.js';
import type { Route } from '../../routes/route.js';
import type { Platform } from './platform.js';
import { beforeHead, isOver, whenComplete } from './response-end.js';
import { exposeHeaders, removeHeader, setHeader, setHeaders } from './responses.js';
import type { FirstMatch } from './route-finder.js';

export interface HttpHost extends CallHost {
  readonly contract: Contract;
  readonly platform: Platform;
}

/** The kinds of request that the gate does not charge, since only the response shows whether they are free. */
export type FreeKind = 'file' | 'preflight';

const NO_HEADERS: HeaderValues = {};

function freeKindOf(request: HttpRequest, route: Route): FreeKind | undefined {
  const { method, headers } = request;
  if (headers.authorization !== undefined) return undefined;
  if (method === 'OPTIONS' && headers['access-control-request-method'] !== undefined && !hasBody(request))
    return 'preflight';
  return route.mayBeFile && (method === 'GET' || method === 'HEAD') ? 'file' : undefined;
}

/** An HTTP request. It keeps the contract's headers on its response up to date, from point to point. */
export class HttpCall extends Call {
  declare readonly host: HttpHost;
  readonly freeKind: FreeKind | undefined;
  /** Settles when the gate has passed it on or answered it, if that takes time. */
  gateDecided: Promise<unknown> | undefined = undefined;
  /** The error with which it has failed outside any handler, such as a body parser's. */
  unhandledError: unknown = undefined;
  /** Whether the framework has yet to set its request and response up. */
  isBare = false;
  /** Whether its client was seen to leave before there was an answer. One that is written later is no status. */
  wasCutOff = false;
  private readonly hasOrigin: boolean;
  private shownDecisions: readonly Decision[] | undefined = undefined;
  private shownHeaders = NO_HEADERS;

  /** `match` is its route as it was first found. `outgoing` is to `response` as `incoming` is to `request`. */
  constructor(
    host: HttpHost,
    incoming: HttpRequest,
    readonly outgoing: HttpResponse,
    readonly match: FirstMatch,
  ) {
    super(host, incoming);
    this.freeKind = freeKindOf(incoming, match.route);
    this.hasOrigin = incoming.headers.origin !== undefined;
  }

  override get request(): HttpRequest {
    if (this.isBare) this.prepare();
    return this.incoming;
  }

  override get response(): HttpResponse {
    if (this.isBare) this.prepare();
    return this.outgoing;
  }

  override get isResponseOver(): boolean {
    return isOver(this.incoming, this.outgoing);
  }

  /** Node ends its side of a connection as soon as the client has ended the other. */
  get isClientGone(): boolean {
    return this.isResponseOver || this.incoming.socket.writableEnded;
  }

  /** A contract that fails costs the response its headers, and no more. */
  override showBudgets(decisions: readonly Decision[], route = this.route): void {
    try {
      if (decisions !== this.shownDecisions) this.writeHeaders(decisions, route);
      if (this.hasOrigin) this.exposeHeaders();
    } catch (error) {
      this.host.limiter.notices.failure(
        coded(
          'RL_CALLBACK_FAILED',
          "The contract's headers() failed, so responses have no rate-limit headers",
        ),
        error,
      );
    }
  }

  override showRefusal({ headers }: RefusalResponse): void {
    setHeaders(this.outgoing, headers);
    if (this.hasOrigin) exposeHeaders(this.outgoing, { ...this.shownHeaders, ...headers });
  }

  /** Lets a page read them. The gate sets them before the app's CORS middleware has run, so it is done again. */
  exposeHeaders(): void {
    if (this.hasOrigin && this.shownHeaders !== NO_HEADERS) exposeHeaders(this.outgoing, this.shownHeaders);
  }

  /** Middleware may answer behind the app's CORS, where the limiter has no later point. It writes to Node's response. */
  exposeHeadersBeforeHead(): void {
    if (!this.hasOrigin || this.shownHeaders === NO_HEADERS) return;
    beforeHead(
      this.outgoing,
      () => this.phase === 'gated' && exposeHeaders(rawOf(this.outgoing), this.shownHeaders),
    );
  }

  protected override watchResponse(ending: Ending): void {
    whenComplete(this.incoming, this.outgoing, (status) =>
      ending.responseOver(this.wasCutOff ? undefined : status),
    );
  }

  private prepare(): void {
    this.isBare = false;
    this.host.platform.prepare?.(this.incoming, this.outgoing);
  }

  private writeHeaders(decisions: readonly Decision[], { handler }: Route): void {
    const { outgoing, shownHeaders: shown } = this;
    const { contract, platform } = this.host;
    this.shownDecisions = decisions;
    const headers =
      decisions.length === 0 ? NO_HEADERS : atOnce(contract.headers(decisions), 'It', 'the headers');
    const writer =
      handler?.takesResponse === false && platform.hasMiddleware === false ? 'adapter' : 'anyone';
    for (const name in shown) if (headers[name] === undefined) removeHeader(outgoing, name);
    for (const name in headers)
      if (headers[name] !== shown[name]) setHeader(outgoing, name, headers[name]!, writer);
    this.shownHeaders = headers;
  }
}

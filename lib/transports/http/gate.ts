import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { RefusalResponse } from '../../contracts/respond.js';
import {
  rawOf,
  rawRequestOf,
  type HttpRequest,
  type HttpResponse,
  type Middleware,
  type Next,
} from '../../core/http.js';
import { andThen } from '../../core/maybe-promise.js';
import { Channel } from '../../limiter/events.js';
import type { MaybeRefusal } from '../../pipeline/call.js';
import type { Feature } from '../../pipeline/pipeline.js';
import { FREE } from '../../routes/route.js';
import { HttpCall, type HttpHost } from './http-call.js';
import { onRaw } from './platform.js';
import { sendRefusal } from './responses.js';
import type { RouteFinder } from './route-finder.js';

/** Sends a refusal whose headers are on the response. */
export type Answer = (refusal: RefusalResponse, call: HttpCall, next: Next) => unknown;

/** A feature that also listens to the HTTP server. */
export interface HttpFeature extends Feature {
  /** Called at startup. Some adapters have no `server`. */
  mount?(gate: Gate, server: Server | undefined): void;
}

type WithCall = Record<symbol, HttpCall | undefined>;

/** A TCP connection that was reset before its IP address could be read has no budget to spend, and nobody to answer. */
const hasVanished = (socket: Socket): boolean =>
  socket.remoteAddress === undefined && (socket.destroyed || socket.localPort !== undefined);

const sendBadRequest = (response: HttpResponse, message: string): void =>
  sendRefusal(response, 400, {}, JSON.stringify({ message, error: 'Bad Request', statusCode: 400 }));

/**
 * The front of the app. It sees each HTTP request before any middleware does and before its body is read, and runs
 * the steps that the request line and the headers decide.
 */
export class Gate {
  /** CORS middleware that modules apply, which no adapter can tell from other middleware. */
  readonly moduleCors: Middleware[] = [];
  /** The requests that the gate has passed on, and that have not reached a guard at once. */
  readonly passed = new Channel<HttpCall>();
  /** Each may refuse a request that is about to get a 404, or the answer to its `unhandledError`. */
  readonly unhandledChecks: ((call: HttpCall) => MaybeRefusal)[] = [];
  /** Keeps the `Call` on Node's request. An app may be mounted inside another, so each has a key of its own. */
  private readonly key = Symbol('rate limit');

  constructor(
    private readonly host: HttpHost,
    readonly routeFinder: RouteFinder,
    private readonly answer: Answer,
  ) {}

  /** With `'manual'`, it only takes note of requests here, and runs where the app mounts it. */
  mount(server: Server | undefined, mode: 'auto' | 'manual'): void {
    const { platform } = this.host;
    platform.mount((request, response, next) => {
      if (hasVanished(request.socket)) {
        request.socket.destroy();
        return;
      }
      const call = this.callOf(request, response);
      // An ambiguous request might reach middleware by a path on which the app has not mounted the gate.
      if (mode === 'manual' && (call.match.ambiguity === undefined || !this.isEnforced)) return next();
      call.isBare = platform.prepare !== undefined;
      this.run(call, next);
    });
    // Node remembers a peer's IP address once it has been read, and an upgraded connection may not pass the gate.
    for (const event of ['connection', 'secureConnection'])
      server?.on(event, (socket: Socket) => socket.remoteAddress);
    if (server?.listenerCount('checkContinue') === 0) {
      server.on('checkContinue', (request, response) => this.checkContinue(server, request, response));
    }
  }

  find(request: HttpRequest): HttpCall | undefined {
    return (rawRequestOf(request) as unknown as WithCall)[this.key];
  }

  /** The request's `Call`, which is made when the limiter first sees the request. */
  callOf(request: HttpRequest, response: HttpResponse): HttpCall {
    const raw = rawRequestOf(request) as unknown as WithCall;
    return (raw[this.key] ??= new HttpCall(this.host, request, response, this.routeFinder.find(request)));
  }

  /** Decides, and either calls `next` or answers. */
  run(call: HttpCall, next: Next): void {
    const { route, params } = call.freeKind === undefined ? call.match : FREE;
    let refusal: MaybeRefusal;
    try {
      refusal = call.reach('gate', route, params);
    } catch (error) {
      // Behind asynchronous middleware, nothing may be there to catch it.
      return next(error);
    }
    const done =
      refusal instanceof Promise ? this.actLater(call, refusal, next) : this.act(call, refusal, next);
    if (done instanceof Promise) call.gateDecided = done.catch(next);
  }

  /** Runs for a request that is about to get a 404 or the answer to an `error`. Returns whether it is to get that. */
  async screen(request: HttpRequest, response: HttpResponse, next: Next, error?: unknown): Promise<boolean> {
    const call = this.callOf(request, response);
    call.unhandledError = error;
    let refusal: RefusalResponse | undefined;
    for (const check of this.unhandledChecks) refusal ??= await check(call);
    call.exposeHeaders();
    if (refusal !== undefined) await this.refuse(call, refusal, next);
    return refusal === undefined;
  }

  private actLater(
    call: HttpCall,
    decided: Promise<RefusalResponse | undefined>,
    next: Next,
  ): Promise<unknown> {
    return decided.then((refusal) =>
      refusal && call.isClientGone ? undefined : this.act(call, refusal, next),
    );
  }

  private act(call: HttpCall, refusal: RefusalResponse | undefined, next: Next): unknown {
    if (refusal === undefined) return this.pass(call, next);
    // Only a browser's request needs the app's CORS headers, and it says where it comes from.
    if (call.incoming.headers.origin === undefined) return this.refuse(call, refusal, next);
    return this.refuseWithCors(call, refusal, next);
  }

  /** Passes on a request that its budgets allow, unless middleware could take it for one of another route. */
  private pass(call: HttpCall, next: Next): void {
    const { ambiguity } = call.match;
    try {
      if (ambiguity !== undefined && this.isEnforced) return sendBadRequest(call.outgoing, ambiguity);
      call.isBare = false;
      if (this.host.platform.hasMiddleware !== false) call.exposeHeadersBeforeHead();
      next();
    } finally {
      if (call.phase === 'gated') this.passed.send(call);
    }
  }

  private get isEnforced(): boolean {
    return this.host.limiter.switches.enforcement === 'on';
  }

  private refuse(call: HttpCall, refusal: RefusalResponse, next: Next): unknown {
    if (rawOf(call.outgoing).headersSent) return undefined;
    call.showRefusal(refusal);
    return this.answer(refusal, call, next);
  }

  /** CORS middleware that fails, or objects to the origin, only leaves its headers out. */
  private async refuseWithCors(call: HttpCall, refusal: RefusalResponse, next: Next): Promise<unknown> {
    for (const middleware of [...this.host.platform.cors(call.incoming), ...this.moduleCors.map(onRaw)]) {
      await new Promise((done) => middleware(call.request, call.response, done)).catch(() => undefined);
    }
    return this.refuse(call, refusal, next);
  }

  /** Node would ask the client for its body at once. This asks only when the gate has passed the request on. */
  private checkContinue(server: Server, request: IncomingMessage, response: ServerResponse): void {
    if (server.listenerCount('checkContinue') > 1) return;
    server.emit('request', request, response);
    void andThen(this.find(request as HttpRequest)?.gateDecided, () => {
      if (!response.headersSent) response.writeContinue();
    });
  }
}

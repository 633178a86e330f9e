import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { RefusalResponse } from '../contracts/respond.js';
import { andThen, type MaybePromise } from '../core/maybe-promise.js';
import type { Log } from '../limiter/events.js';
import type { Route } from '../routes/route.js';
import { Arrival, type ArrivalHost } from './arrival.js';
import { statusOf } from './error-status.js';
import {
  rawOf,
  rawRequestOf,
  type HttpRequest,
  type HttpResponse,
  type Middleware,
  type Next,
} from '../core/http.js';
import { onRaw } from './platform.js';
import { RefusalSummary } from './refusal-summary.js';
import { RequestSlot } from './request-slot.js';

/** Sends a refusal whose headers are on the response. */
export type Answer = (refusal: RefusalResponse, route: Route, ...args: Parameters<Middleware>) => unknown;

/** A TCP connection that was reset before its address could be read has no budget to spend, and nobody to answer. */
const hasVanished = (socket: Socket): boolean =>
  socket.remoteAddress === undefined && (socket.destroyed || socket.localPort !== undefined);

/** The front of the app: it sees each HTTP request before any middleware does, and before its body is read. */
export class Gate {
  /** CORS middleware that modules apply, which no adapter can tell from other middleware. */
  readonly moduleCors: Middleware[] = [];
  private readonly arrivals = new RequestSlot<Arrival>();
  private readonly summary: RefusalSummary;

  constructor(
    private readonly host: ArrivalHost & { readonly log: Log },
    private readonly isManual: boolean,
    private readonly answer: Answer,
  ) {
    this.summary = new RefusalSummary(host.log);
  }

  mount(server: Server | undefined): void {
    if (this.host.platform.setsPrototypes)
      server?.prependListener('request', (request, response) => this.prepare(request, response));
    this.host.platform.mount((request, response, next) => {
      if (hasVanished(request.socket)) return void request.socket.destroy();
      const arrival = this.arrivalOf(request, response);
      if (this.isManual) next();
      else this.run(arrival, next);
    });
    // Node remembers a peer's address once it has been read, and an upgraded connection does not pass the gate.
    for (const event of ['connection', 'secureConnection'])
      server?.on(event, (socket: Socket) => socket.remoteAddress);
    if (server?.listenerCount('checkContinue') === 0) {
      server.on('checkContinue', (request, response) => this.checkContinue(server, request, response));
    }
  }

  find(request: HttpRequest): Arrival | undefined {
    return this.arrivals.get(rawRequestOf(request));
  }

  arrivalOf(request: HttpRequest, response: HttpResponse): Arrival {
    const raw = rawRequestOf(request);
    let arrival = this.arrivals.get(raw);
    if (arrival === undefined) this.arrivals.set(raw, (arrival = new Arrival(this.host, request, response)));
    return arrival;
  }

  /** Decides, and either calls `next` or answers. It does so once for each request. */
  run(arrival: Arrival, next: Next): void {
    if (arrival.progress !== undefined) return next();
    arrival.progress = true;
    const verdict = arrival.decide();
    const done =
      verdict instanceof Promise
        ? verdict.then((refusal) => this.act(arrival, refusal, next))
        : this.act(arrival, verdict, next);
    if (done instanceof Promise) arrival.progress = done.catch(next);
  }

  /** Runs for a request that is about to get a 404 or the answer to an `error`. Returns whether it is to get that. */
  async screen(request: HttpRequest, response: HttpResponse, next: Next, error?: unknown): Promise<boolean> {
    const arrival = this.arrivalOf(request, response);
    const status = error === undefined ? 404 : statusOf(error);
    const refusal = await arrival.catchUp(status, status === 404);
    arrival.call.headers?.expose();
    if (refusal !== undefined) await this.refuse(arrival, refusal, next);
    return refusal === undefined;
  }

  close(): void {
    this.summary.close();
  }

  /** Once the framework has replaced a request's prototype, V8 is slow to read its members, and slower to add one. */
  private prepare(request: IncomingMessage, response: ServerResponse): void {
    try {
      this.arrivalOf(request as HttpRequest, response);
    } catch {
      // The URL cannot be parsed, which the framework will find and answer.
    }
  }

  private act(arrival: Arrival, refusal: RefusalResponse | undefined, next: Next): MaybePromise<unknown> {
    if (refusal === undefined) {
      // Most requests have reached the guard by the time that `next` returns, and need no watching.
      try {
        return next();
      } finally {
        arrival.watch();
      }
    }
    if (!this.isManual) this.summary.add(refusal.refusal, arrival.match.route.name);
    const { request, response } = arrival.call;
    // Only a browser's request needs the app's CORS headers, and it says where it comes from.
    const cors = request.headers.origin === undefined ? undefined : this.runCors(request, response!);
    return andThen(cors, () => this.refuse(arrival, refusal, next));
  }

  private refuse({ call, match }: Arrival, refusal: RefusalResponse, next: Next): unknown {
    const { request, response } = call;
    if (rawOf(response!).headersSent) return undefined;
    call.showRefusal(refusal);
    return this.answer(refusal, match.route, request, response!, next);
  }

  /** CORS middleware that fails, or objects to the origin, only leaves its headers out. */
  private async runCors(request: HttpRequest, response: HttpResponse): Promise<void> {
    for (const middleware of [...this.host.platform.cors(request), ...this.moduleCors.map(onRaw)]) {
      await new Promise((done) => middleware(request, response, done)).catch(() => undefined);
    }
  }

  /** Node would ask the caller for its body at once. This asks only when the gate has let the request in. */
  private checkContinue(server: Server, request: IncomingMessage, response: ServerResponse): void {
    if (server.listenerCount('checkContinue') > 1) return;
    server.emit('request', request, response);
    void andThen(
      this.find(request as HttpRequest)?.progress,
      () => response.headersSent || response.writeContinue(),
    );
  }
}

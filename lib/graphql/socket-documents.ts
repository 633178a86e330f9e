import type { RefusalResponse } from '../contracts/respond.js';
import { Call, type CallHost, type Verdict } from '../request/call.js';
import { rawRequestOf, type HttpRequest } from '../core/http.js';
import { undeclaredRouteOf } from '../request/route-finder.js';
import type { RouteTable } from '../routes/route-table.js';
import type { Info } from './schema.js';

type Host = CallHost & { readonly table: RouteTable; readonly isClosed: boolean };

const INTROSPECTS = /\b__(schema|type)\b/;

/** How many of a connection's charges can still be given back. */
const MAX_OPEN_CHARGES = 100;

/**
 * The documents of one WebSocket. Each costs a hit unless a field of it reaches the guard. No transport reports every
 * invalid document, so one is known by what does not follow: those sent are counted against those that got there.
 */
export class SocketDocuments {
  /** The documents that have not reached the guard. */
  private owed = 0;
  /** Those among them for which a hook of the app's is still at work. */
  private waiting = 0;
  /** Gives back each charge that stands for one of them. */
  private readonly refunds: (() => void)[] = [];
  /** Set when a document has had to be charged afterwards. The next ones pay first, until one reaches the guard. */
  private isSuspect = false;
  private isSettling = false;
  private readonly executions = new WeakSet<object>();

  constructor(
    private readonly host: Host,
    private readonly request: HttpRequest,
  ) {}

  /** Takes a document before it is parsed. The transport must answer a refusal in its place. */
  receive(query: unknown): Verdict {
    if (this.isSuspect || typeof query !== 'string' || INTROSPECTS.test(query)) return this.payFirst();
    this.owed++;
    this.settleSoon();
    return undefined;
  }

  /** Runs a hook of the app's for a document, which is not taken for an invalid one however long that lasts. */
  async during<T>(hook: () => T): Promise<Awaited<T>> {
    this.waiting++;
    try {
      return await hook();
    } finally {
      this.waiting--;
      this.settleSoon();
    }
  }

  /** Notes a root field at the guard. The fields of one execution share their variables. */
  reached({ variableValues }: Info): void {
    if (this.owed === 0 || this.executions.has(variableValues as object)) return;
    this.executions.add(variableValues as object);
    this.isSuspect = false;
    if (--this.owed < this.refunds.length) this.refunds.pop()!();
  }

  private async payFirst(): Promise<RefusalResponse | undefined> {
    const { verdict, refund } = this.charge();
    const refusal = await verdict;
    if (refusal !== undefined) return refusal;
    this.owed++;
    this.keep(refund);
    return undefined;
  }

  private settleSoon(): void {
    if (this.isSettling) return;
    this.isSettling = true;
    setImmediate(() => {
      this.isSettling = false;
      while (!this.host.isClosed && this.owed - this.waiting > this.refunds.length) {
        this.isSuspect = true;
        this.keep(this.charge().refund);
      }
    });
  }

  private keep(refund: () => void): void {
    if (this.refunds.push(refund) <= MAX_OPEN_CHARGES) return;
    this.refunds.shift();
    this.owed--;
  }

  private charge(): { verdict: Promise<RefusalResponse | undefined>; refund: () => void } {
    const { host, request } = this;
    const call = new Call(host, request);
    const { route } = undeclaredRouteOf({ method: 'POST', url: request.url } as HttpRequest, host.table);
    let isDecided = false;
    const verdict = new Promise<RefusalResponse | undefined>((resolve) => resolve(call.beforeAuth(route)))
      // A function of the app's has failed. The call is charged for that, and a field would fail in the guard.
      .catch(() => undefined)
      .finally(() => {
        isDecided = true;
        call.end(undefined);
      });
    return { verdict, refund: () => (isDecided ? call.release() : void verdict.then(() => call.release())) };
  }
}

/** Finds the documents of a WebSocket by its upgrade request. */
export class Connections {
  private readonly byRequest = new WeakMap<object, SocketDocuments>();

  constructor(private readonly host: Host) {}

  of(request: HttpRequest): SocketDocuments {
    if (this.find(request) === undefined)
      this.byRequest.set(rawRequestOf(request), new SocketDocuments(this.host, request));
    return this.find(request)!;
  }

  find(request: HttpRequest): SocketDocuments | undefined {
    return this.byRequest.get(rawRequestOf(request));
  }
}

import type { RefusalResponse } from '../../contracts/respond.js';
import { rawRequestOf, type HttpRequest } from '../../core/http.js';
import type { Reservation } from '../../limiter/reservation.js';
import { Call, type CallHost } from '../../pipeline/call.js';
import { undeclaredRouteOf } from '../http/route-finder.js';
import type { RouteTable } from '../../routes/route-table.js';
import type { Info } from './schema.js';

/** How many of a connection's documents can wait for a field at once. The hits of older ones stand. */
const MAX_OPEN_CHARGES = 100;

const MAX_ID_LENGTH = 1024;

/** Whether a refusal may quote it. An operation's id is any JSON that the client has sent. */
export const isQuotableId = (id: unknown): boolean =>
  typeof id === 'string' ? id.length <= MAX_ID_LENGTH : typeof id !== 'object' || id === null;

/** What closes the connection instead: the code for a bad request in the protocol of graphql-ws, and a reason. */
export const BAD_ID = [4400, `An id must be a text of at most ${MAX_ID_LENGTH} characters.`] as const;

/**
 * The documents on WebSockets. No transport reports every invalid one, so each pays on arrival, and its first field
 * takes that hit over. A client over its limit gets the error without `path`, even for a free field. On Mercurius,
 * the connection itself costs one hit when it closes.
 */
export class SocketDocuments {
  /** What has been paid and not taken over, by the upgrade request of the connection. */
  private readonly paid = new WeakMap<object, Reservation[]>();
  private readonly executions = new WeakSet<object>();

  constructor(
    private readonly calls: CallHost,
    private readonly table: RouteTable,
  ) {}

  /** Takes a document before it is parsed. The transport must answer a refusal in its place. */
  async receive(request: HttpRequest): Promise<RefusalResponse | undefined> {
    const call = new Call(this.calls, request);
    const route = undeclaredRouteOf({ method: 'POST', url: request.url }, this.table);
    const refusal = await call.reach('unguarded', route, undefined);
    if (refusal !== undefined) return refusal;
    const key = rawRequestOf(request);
    this.paid.set(key, [...(this.paid.get(key) ?? []), call.reservation].slice(-MAX_OPEN_CHARGES));
    return undefined;
  }

  /** Hands a document's hits to the first root field of its execution. The fields of one share their variables. */
  handOver(request: HttpRequest, { variableValues }: Info, field: Call): void {
    if (this.executions.has(variableValues as object)) return;
    this.executions.add(variableValues as object);
    const reservation = this.paid.get(rawRequestOf(request))?.pop();
    if (reservation !== undefined) field.reservation.takeOver(reservation);
  }
}

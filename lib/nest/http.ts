import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { HeaderValues } from '../contracts/contract.js';

/** What the limiter uses of an Express or a Fastify request. */
export interface HttpRequest {
  readonly method: string;
  readonly originalUrl: string;
  readonly headers: IncomingHttpHeaders;
  readonly socket: Socket;
  readonly ip?: string;
  readonly params?: Readonly<Record<string, unknown>>;
  readonly user?: unknown;
  /** Express. */
  readonly route?: { readonly path: unknown };
  /** Fastify. */
  readonly routeOptions?: { readonly url?: string };
}

/** What the limiter uses of an Express response or a Fastify reply. */
export interface HttpResponse {
  header(name: string, value: string): unknown;
  getHeader(name: string): number | string | string[] | undefined;
  /** Express. */
  readonly locals?: object;
  /** Fastify. An Express response is Node's own. */
  readonly raw?: ServerResponse;
}

export const rawOf = (response: HttpResponse): ServerResponse =>
  response.raw ?? (response as unknown as ServerResponse);

/** The path of the route that the framework chose, as it was declared. */
export function declaredPathOf(request: HttpRequest): string | undefined {
  const path = request.routeOptions?.url ?? request.route?.path;
  return typeof path === 'string' ? path : undefined;
}

/** Fastify sends its own list of headers faster than Node's, but not if the handler `writesRaw`, to Node's response. */
export function setHeaders(response: HttpResponse, headers: HeaderValues, writesRaw = false): void {
  const raw = rawOf(response);
  const direct = writesRaw || raw === (response as object);
  for (const name in headers) {
    if (direct) raw.setHeader(name, headers[name]!);
    else response.header(name, headers[name]!);
  }
}

/** Lets a page on another origin read these headers, if the app's CORS set-up lets it read the response. */
export function exposeHeaders(request: HttpRequest, response: HttpResponse, headers: HeaderValues): void {
  if (request.headers.origin === undefined || !response.getHeader('Access-Control-Allow-Origin')) return;
  const exposed = String(response.getHeader('Access-Control-Expose-Headers') ?? '').split(/\s*,\s*/);
  const names = new Set([...exposed, ...Object.keys(headers), 'Retry-After'].filter(Boolean));
  response.header('Access-Control-Expose-Headers', [...names].join(', '));
}

const closeListeners = new WeakMap<Socket, Set<() => void>>();

/** The functions to call when the connection closes, behind a single listener however many there are. */
function onClose(socket: Socket): Set<() => void> {
  if (!closeListeners.has(socket)) {
    closeListeners.set(socket, new Set());
    socket.once('close', () => closeListeners.get(socket)!.forEach((listener) => listener()));
  }
  return closeListeners.get(socket)!;
}

/** Calls `listener` once, when the response has been sent or its connection is gone. */
export function whenOver({ socket }: HttpRequest, response: HttpResponse, listener: () => void): void {
  const raw = rawOf(response);
  if (socket.destroyed || raw.destroyed) return listener();
  // Node tells a pipelined response nothing if its connection closes before its turn has come.
  const waiting = raw.socket === null ? onClose(socket) : undefined;
  let over = false;
  const end = (): void => {
    if (over) return;
    over = true;
    waiting?.delete(end);
    listener();
  };
  raw.on('finish', end).on('close', end);
  waiting?.add(end);
}

import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { rawOf, type HttpRequest, type HttpResponse } from '../core/http.js';

/** It gets no status if the caller left before there was one. */
type Listener = (status: number | undefined) => void;

/** A connection takes this much at once, so the end of a response that has no more left is as good as sent. */
const SENT_AT_ONCE_BYTES = 16_384;

const closeListeners = new WeakMap<Socket, Set<() => void>>();

/** The functions to call when the connection closes, behind a single listener however many there are. */
function onClose(socket: Socket): Set<() => void> {
  if (!closeListeners.has(socket)) {
    closeListeners.set(socket, new Set());
    socket.once('close', () => closeListeners.get(socket)!.forEach((listener) => listener()));
  }
  return closeListeners.get(socket)!;
}

/** Whether the response has been sent, or its connection is gone. On HTTP/2 the socket stands for the stream. */
export function isOver({ socket }: HttpRequest, response: HttpResponse): boolean {
  const raw = rawOf(response);
  return socket.destroyed || raw.destroyed || raw.writableFinished;
}

/** Calls `listener` once, when the response is over. */
export function whenOver(request: HttpRequest, response: HttpResponse, listener: Listener): void {
  const raw = rawOf(response);
  let waiting: Set<() => void> | undefined = undefined;
  let isDone = false;
  const end = (): void => {
    if (isDone) return;
    isDone = true;
    waiting?.delete(end);
    listener(raw.headersSent ? raw.statusCode : undefined);
  };
  if (isOver(request, response)) return end();
  raw.on('finish', end).on('close', end);
  // Node tells a response nothing if it is pipelined and cut off before its turn, or a cancelled HEAD on HTTP/2.
  if (raw.socket === null || raw.req?.httpVersionMajor === 2) waiting = onClose(request.socket).add(end);
}

/**
 * As `whenOver`, and also just before the last bytes of a short response are written. What the listener sends to
 * a shared store is then ahead of the caller's next request, to whichever process that goes.
 */
export function whenComplete(request: HttpRequest, response: HttpResponse, listener: Listener): void {
  whenOver(request, response, listener);
  const raw = rawOf(response);
  const end = raw.end.bind(raw) as (...args: unknown[]) => ServerResponse;
  raw.end = (...args: unknown[]) => {
    const [last] = args;
    const lastBytes = typeof last === 'string' || last instanceof Uint8Array ? last.length : 0;
    if (raw.socket && raw.writableLength + lastBytes <= SENT_AT_ONCE_BYTES) listener(raw.statusCode);
    return end(...args);
  };
}

/** Calls `listener` if the response turns out to be a stream of server-sent events. */
export function whenEventStream(response: HttpResponse, listener: () => void): void {
  const raw = rawOf(response);
  const writeHead = raw.writeHead.bind(raw) as (...args: unknown[]) => ServerResponse;
  raw.writeHead = (...args: unknown[]) => {
    const result = writeHead(...args);
    if (JSON.stringify([raw.getHeader('content-type'), args]).includes('text/event-stream')) listener();
    return result;
  };
}

import type { Socket } from 'node:net';
import { rawOf, type HttpRequest, type HttpResponse } from '../core/http.js';

const closeListeners = new WeakMap<Socket, Set<() => void>>();

/** The functions to call when the connection closes, behind a single listener however many there are. */
function onClose(socket: Socket): Set<() => void> {
  if (!closeListeners.has(socket)) {
    closeListeners.set(socket, new Set());
    socket.once('close', () => closeListeners.get(socket)!.forEach((listener) => listener()));
  }
  return closeListeners.get(socket)!;
}

/** Calls `listener` once, when the response has been sent or its connection is gone. It may then have no status. */
export function whenOver(
  { socket }: HttpRequest,
  response: HttpResponse,
  listener: (status: number | undefined) => void,
): void {
  const raw = rawOf(response);
  let waiting: Set<() => void> | undefined = undefined;
  let over = false;
  const end = (): void => {
    if (over) return;
    over = true;
    waiting?.delete(end);
    listener(raw.headersSent ? raw.statusCode : undefined);
  };
  if (socket.destroyed || raw.destroyed) return end();
  raw.on('finish', end).on('close', end);
  // Node tells a pipelined response nothing if its connection closes before its turn has come.
  if (raw.socket === null) waiting = onClose(socket).add(end);
}

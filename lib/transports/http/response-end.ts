import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { rawOf, type HttpRequest, type HttpResponse } from '../../core/http.js';

/** It gets no status if the client left before there was one. */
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
  // A piped response has seven listeners of Node's own, and ours must not bring the app a warning of a leak.
  if (raw.getMaxListeners() > 0) raw.setMaxListeners(raw.getMaxListeners() + 1);
  raw.on('finish', end).on('close', end);
  // Node tells a response nothing if it is pipelined and cut off before its turn, or a cancelled HEAD on HTTP/2.
  if (raw.socket === null || raw.req?.httpVersionMajor === 2) waiting = onClose(request.socket).add(end);
}

type Writers = Record<'writeHead' | 'write' | 'end', (...args: unknown[]) => unknown>;

/** Node's response, for replacing the methods that write it. */
const writersOf = (response: HttpResponse): Writers => rawOf(response) as unknown as Writers;

/** Whether ending it with `last` leaves nothing to wait for. A pipelined response has no socket until its turn. */
function endsAtOnce(raw: ServerResponse, last: unknown): boolean {
  const lastBytes = typeof last === 'string' || last instanceof Uint8Array ? last.length : 0;
  return Boolean(raw.socket) && raw.writableLength + lastBytes <= SENT_AT_ONCE_BYTES;
}

/**
 * As `whenOver`, and also just before the last bytes of a short response are written. What the listener sends to a
 * shared store is then ahead of the client's next request, to whichever process that goes.
 */
export function whenComplete(request: HttpRequest, response: HttpResponse, listener: Listener): void {
  whenOver(request, response, listener);
  const raw = rawOf(response);
  const { end } = writersOf(response);
  writersOf(response).end = (...args) => {
    // An answer to a client that has gone, such as a parser's 400 for half a body, is no status of its request.
    if (request.socket.destroyed) listener(raw.headersSent ? raw.statusCode : undefined);
    else if (endsAtOnce(raw, args[0])) listener(raw.statusCode);
    return end.apply(raw, args);
  };
}

/** Calls `listener` just before the head of the response is written. */
export function beforeHead(response: HttpResponse, listener: () => void): void {
  const raw = rawOf(response);
  const { writeHead } = writersOf(response);
  writersOf(response).writeHead = (...args) => {
    listener();
    return writeHead.apply(raw, args);
  };
}

/** Calls `listener` when the head of the response has been written. */
export function whenBegun(response: HttpResponse, listener: (status: number) => void): void {
  const raw = rawOf(response);
  if (raw.headersSent) return listener(raw.statusCode);
  const { writeHead } = writersOf(response);
  writersOf(response).writeHead = (...args) => {
    const result = writeHead.apply(raw, args);
    listener(raw.statusCode);
    return result;
  };
}

/** What a handler that writes its own response is doing. */
export interface WriteListeners {
  streamsEvents(): void;
  waitsForCaller(): void;
  callerHasCaughtUp(): void;
}

/** Call it just before the handler: it has to see the writes ahead of compression, and each drain ahead of the handler. */
export function followWrites(request: HttpRequest, response: HttpResponse, listeners: WriteListeners): void {
  const raw = rawOf(response);
  const writers = writersOf(response);
  const { writeHead, write, end } = writers;
  writers.writeHead = (...args) => {
    const result = writeHead.apply(raw, args);
    const head = JSON.stringify([raw.getHeader('content-type'), args]);
    if (head.includes('text/event-stream')) listeners.streamsEvents();
    return result;
  };
  writers.write = (...args) => {
    const hasRoom = write.apply(raw, args);
    if (hasRoom === false && !isOver(request, response)) listeners.waitsForCaller();
    return hasRoom;
  };
  writers.end = (...args) => {
    if (!endsAtOnce(raw, args[0]) && !isOver(request, response)) listeners.waitsForCaller();
    return end.apply(raw, args);
  };
  const caughtUp = (): void => listeners.callerHasCaughtUp();
  raw.on('drain', caughtUp).on('finish', caughtUp);
}

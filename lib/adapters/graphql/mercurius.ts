import type { RefusalResponse } from '../../contracts/respond.js';
import type { HttpRequest } from '../../core/http.js';
import type { Document } from '../../transports/graphql/documents.js';
import type { FieldCap } from '../../transports/graphql/field-cap.js';
import { errorPropertiesOf } from '../../transports/graphql/refusal-error.js';
import { BAD_ID, isQuotableId } from '../../transports/graphql/socket-documents.js';
import { rely, type Reliance } from '../reliance.js';

/** Charges one document of a connection. */
type Receive = () => Promise<RefusalResponse | undefined>;

interface Socket {
  readonly isPaused: boolean;
  emit(event: string, ...args: unknown[]): boolean;
  listenerCount(event: string): number;
  send(text: string, done: () => void): void;
  pause(): void;
  resume(): void;
  close(code: number, reason: string): void;
  terminate(): void;
}

interface Context {
  readonly request?: { readonly ws?: boolean; readonly routeOptions?: { readonly url?: string } };
}

type Hook = (schema: unknown, document: Document, context: Context) => void;

/** The Fastify instance in which Mercurius declares its WebSocket route. */
interface Scope {
  readonly graphql: { addHook(name: 'preValidation' | 'preSubscriptionExecution', hook: Hook): void };
  readonly websocketServer: {
    on(event: 'connection', listener: (socket: Socket, request: HttpRequest) => void): unknown;
  };
}

export interface Fastify {
  addHook(
    name: 'onRoute',
    hook: (this: Scope, route: { url: string; routePath: string; wsHandler?: unknown }) => void,
  ): unknown;
  addHook(name: 'onReady', hook: () => void): unknown;
  hasDecorator(name: string): boolean;
}

const READS_MESSAGES: Reliance = {
  on: 'mercurius',
  that: "each operation on a WebSocket comes in a 'message' event, with the type 'subscribe' or 'start'",
};

/** The operation that a message starts, in either protocol. What cannot be read here may yet be one to Mercurius. */
function operationIn(data: unknown): { id?: unknown } | undefined {
  try {
    const { type, id } = JSON.parse(String(data)) as { type?: unknown; id?: unknown };
    return type === 'subscribe' || type === 'start' ? { id } : undefined;
  } catch {
    return {};
  }
}

/** Mercurius parses a document before any of its hooks runs, so messages are read on their way to it, in order. */
function screenMessages(socket: Socket, receive: Receive): void {
  const emit = socket.emit.bind(socket);

  async function isRefused(data: unknown): Promise<boolean> {
    const operation = operationIn(data);
    if (operation === undefined) return false;
    // Messages must not pile up behind a slow store, nor refusals before a client that does not read.
    const wasPaused = socket.isPaused;
    socket.pause();
    const refusal = await receive();
    if (refusal !== undefined && !isQuotableId(operation.id)) socket.close(...BAD_ID);
    else if (refusal !== undefined) {
      const text = JSON.stringify({ type: 'error', id: operation.id, payload: [errorPropertiesOf(refusal)] });
      await new Promise<void>((sent) => socket.send(text, sent));
    }
    if (!wasPaused) socket.resume();
    return refusal !== undefined;
  }

  let queue: Promise<unknown> = Promise.resolve();
  socket.emit = (event, ...args) => {
    if (event !== 'message') return emit(event, ...args);
    queue = queue
      .then(async () => (await isRefused(args[0])) || emit(event, ...args))
      .catch(() => socket.terminate());
    return true;
  };
}

/**
 * Counts and caps the documents on the WebSocket that Mercurius is about to serve at `path`. `receiverOf` gives
 * undefined for a request of another route, since routes may share a WebSocket server.
 */
export function countMercuriusSockets(
  app: Fastify,
  path: string,
  cap: FieldCap,
  receiverOf: (request: HttpRequest, url: string) => Receive | undefined,
): void {
  // Whether an operation has come through the screen, with a listener behind it.
  let hasScreened = false;
  // Mercurius does not validate a subscription, and tells a socket only that some rule has failed.
  const check = (document: Document): void => {
    rely(hasScreened, READS_MESSAGES);
    const error = cap.errorFor(document);
    if (error !== undefined) throw error;
  };
  let isFound = false;
  app.addHook('onRoute', function ({ url, routePath, wsHandler }) {
    if (isFound || wsHandler === undefined || routePath !== path) return;
    isFound = true;
    this.graphql.addHook('preValidation', (_schema, document, { request }) => {
      if (request?.ws && request.routeOptions?.url === url) check(document);
    });
    this.graphql.addHook('preSubscriptionExecution', (_schema, document) => check(document));
    this.websocketServer.on('connection', (socket, request) => {
      const receive = receiverOf(request, url);
      if (receive === undefined) return;
      screenMessages(socket, () => {
        hasScreened ||= socket.listenerCount('message') > 0;
        return receive();
      });
    });
  });
  // Another driver has no such decorator, and ignores Mercurius's options.
  app.addHook('onReady', () =>
    rely(isFound || !app.hasDecorator('graphql'), {
      on: 'mercurius',
      that: `subscriptions are served by a route at ${path} that has a wsHandler`,
    }),
  );
}

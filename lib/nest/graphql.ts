import type { ExecutionContext, HttpServer } from '@nestjs/common';
import type { HttpRequest, HttpResponse } from './http.js';

interface LinkedRequest extends HttpRequest {
  /** Express sets it; `linkReplies` does for Fastify. */
  res?: HttpResponse;
}

interface GraphqlContext {
  /** Over a WebSocket it is the connection's context, with the upgrade request inside it. */
  readonly req?: LinkedRequest & { readonly extra?: { readonly request?: LinkedRequest } };
  readonly reply?: { readonly request: LinkedRequest };
}

/** The HTTP request behind a resolver, which Nest's Apollo and Mercurius drivers put in the context. */
export function graphqlRequestOf(context: ExecutionContext): LinkedRequest | undefined {
  const { req, reply } = context.getArgByIndex<GraphqlContext | undefined>(2) ?? {};
  return [req, req?.extra?.request, reply?.request].find((it) => it?.headers && it.socket);
}

/** Apollo's context on Fastify has the request but not the reply. */
export function linkReplies(adapter: HttpServer): void {
  if (adapter.getType() !== 'fastify') return;
  type Hook = (request: LinkedRequest, reply: HttpResponse, done: () => void) => void;
  const fastify = adapter.getInstance() as { addHook(name: 'onRequest', hook: Hook): void };
  fastify.addHook('onRequest', (request, reply, done) => {
    request.res = reply;
    done();
  });
}

import { isRequest, type HttpRequest } from '../../core/http.js';

/** Servers copy a context, and an enumerable symbol goes with it. */
const REQUEST = Symbol('request');

/** A resolver's context, or an argument of the function that makes one. */
export interface Context {
  [REQUEST]?: HttpRequest;
  /** Over a WebSocket it is the connection's context, with the upgrade request inside it. */
  readonly req?: Context;
  readonly request?: unknown;
  readonly reply?: { readonly request?: unknown };
  readonly extra?: { readonly request?: unknown; readonly user?: unknown };
  readonly user?: unknown;
}

/** The places where Apollo, Mercurius and graphql-ws have the request. */
const requestIn = (holder: Context | undefined): HttpRequest | undefined =>
  [
    holder,
    holder?.req,
    holder?.extra?.request,
    holder?.req?.extra?.request,
    holder?.reply?.request,
    holder?.request,
  ].find(isRequest);

/** Wraps a driver's `context` option so that the request can be found from whatever the app builds. */
export const linkingRequest =
  (context: unknown) =>
  async (...args: unknown[]): Promise<unknown> => {
    const made: unknown =
      typeof context === 'function' ? await Reflect.apply(context, undefined, args) : context;
    const linked = (
      made !== context && Object.isExtensible(made) ? made : { ...(made as object) }
    ) as Context;
    linked[REQUEST] = args.map((arg) => requestIn(arg as Context)).find(isRequest);
    return linked;
  };

/** The HTTP request, or the upgrade request of the WebSocket, behind a resolver. */
export const requestOf = (context: Context | undefined): HttpRequest | undefined =>
  context?.[REQUEST] ?? requestIn(context);

/** The request as the app's guards and functions know it: the real one, and what they put on the context's. */
export function asSeenIn(context: Context | undefined, request: HttpRequest): HttpRequest {
  const own = context?.req;
  if (own === (request as object) && context?.user === undefined) return request;
  const holders = [own, request as Context, context, own?.extra, context?.extra];
  return new Proxy(request, {
    get(_, name): unknown {
      if (name === 'user') return holders.find((holder) => holder?.user)?.user;
      // What the real request has comes first: the client may have had a say in the app's copy.
      return Reflect.get(request, name) ?? (own && Reflect.get(own, name));
    },
  });
}

import type { HttpRequest, HttpResponse, Middleware, Params } from '../../core/http.js';
import { ipBy, isCors, onRaw, type Adapter, type Platform } from '../../request/platform.js';

interface Fastify {
  addHook(name: 'onRequest', hook: Middleware): unknown;
  after(callback: () => void): unknown;
}

/** What Fastify knows of the matched route. Its public `routeOptions` copies all of this on each use. */
interface RouteContext {
  readonly config?: { readonly url?: string };
}

type OnRouterError = (
  error: Error,
  request: HttpRequest,
  reply: HttpResponse & { send(error: Error): unknown },
) => unknown;

/** Fastify and its plugins keep their state under symbols that they do not export. */
const keyOf = (holder: object, name: string): symbol | undefined =>
  Object.getOwnPropertySymbols(holder).find(({ description }) => description === name);

export class FastifyPlatform implements Platform {
  readonly routesLast = false;
  private readonly app: Fastify;
  private readonly mountedCors: { prefix: string; middleware: Middleware }[] = [];
  private gate: Middleware = (_request, _reply, next) => next();
  private contextKey: symbol | undefined;

  /** Hooks run in the order in which they were added, so ours is added before the app can add any. */
  constructor(adapter: Adapter) {
    this.app = adapter.getInstance() as Fastify;
    const hook: Middleware = (request, reply, next) => void this.gate(request, reply, next);
    this.app.addHook('onRequest', hook);
    this.app.after(() => {
      // Nest has already added the one that runs all middleware.
      const middie = this.hooks.findIndex(({ name }) => name === 'runMiddie');
      if (middie >= 0) this.hooks.splice(middie, 0, ...this.hooks.splice(this.hooks.indexOf(hook), 1));
    });

    // The adapter hides each middleware in a wrapper, so the app's CORS is recognised on its way in.
    const use = adapter.use.bind(adapter);
    adapter.use = (...args) => {
      const prefix = typeof args[0] === 'string' ? /^[\w/.~-]*/.exec(args[0])![0] : '';
      for (const it of args.flat()) if (isCors(it)) this.mountedCors.push({ prefix, middleware: onRaw(it) });
      return use(...args);
    };
  }

  mount(gate: Middleware): void {
    this.gate = gate;
  }

  /** Nest's not-found handler sees every path but those that the router rejects: malformed, or with a parameter too long. */
  mountLast(step: Middleware): void {
    const options = this.internal<{ frameworkErrors?: OnRouterError }>('fastify.options')!;
    const { frameworkErrors: answer = (error, _request, reply) => reply.send(error) } = options;
    const { prototype } = this.internal<{ prototype: object }>('fastify.Request')!;
    options.frameworkErrors = (error, request, reply) =>
      // The router makes a bare request, whose `ip` does not follow `trustProxy`.
      step(Object.setPrototypeOf(request, prototype) as HttpRequest, reply, () =>
        answer(error, request, reply),
      );
  }

  match(request: HttpRequest, accept: (path: string, params: Params) => boolean): void {
    const path = this.currentPath(request);
    if (path !== undefined) accept(path, request.params!);
  }

  currentPath(request: HttpRequest): string | undefined {
    const key = (this.contextKey ??= keyOf(request, 'fastify.context')!);
    return (request as unknown as Record<symbol, RouteContext | undefined>)[key]?.config?.url;
  }

  addressOf({ headers, socket }: HttpRequest): string | undefined {
    return ipBy(this.internal<{ prototype: object }>('fastify.Request')!.prototype, {
      raw: { headers, socket },
    });
  }

  cors({ url }: HttpRequest): Middleware[] {
    return [
      ...this.hooks.filter(({ name }) => name === 'handleCors'),
      ...this.mountedCors.flatMap(({ prefix, middleware }) => (url.startsWith(prefix) ? middleware : [])),
    ];
  }

  private get hooks(): Middleware[] {
    return this.internal<{ onRequest: Middleware[] }>('fastify.hooks')!.onRequest;
  }

  private internal<T>(name: string): T | undefined {
    const key = keyOf(this.app, name);
    return key && (Reflect.get(this.app, key) as T);
  }
}

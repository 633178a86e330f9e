import type { Server } from 'node:http';
import {
  rawRequestOf,
  type HttpRequest,
  type HttpResponse,
  type Middleware,
  type Params,
} from '../../core/http.js';
import { onRaw, type Platform } from '../../transports/http/platform.js';
import { rely, type Reliance, type Reliances } from '../reliance.js';
import { constraintsCheck, type FastifyRoute } from './constraints.js';
import { checkCorsName, isCors, NO_CORS_HEADERS, watchCors } from './cors.js';
import { checkAddress, ipBy, type Adapter } from './requests.js';
import { screenUndecodableUrls } from './undecodable-urls.js';

interface Fastify {
  readonly server: Server;
  addHook(name: 'onRequest', hook: Middleware): unknown;
  addHook(name: 'onRoute', hook: (route: FastifyRoute) => void): unknown;
  after(callback: () => void): unknown;
  hasDecorator(name: string): boolean;
  hasPlugin(name: string): boolean;
}

type Hooks = Record<string, unknown> & { readonly onRequest: Middleware[] };

type OnRouterError = (
  error: Error,
  request: HttpRequest,
  reply: HttpResponse & { send(error: Error): unknown },
) => unknown;

const NAMES_CORS_HOOK: Reliance = {
  on: '@fastify/cors',
  that: "the plugin adds a hook named handleCors, or one that Nest's adapter runs itself",
  lesserLoss: NO_CORS_HEADERS,
};

const isCorsHook = (hook: unknown): boolean => typeof hook === 'function' && hook.name === 'handleCors';

/** Fastify and its plugins keep their state under symbols that they do not export. */
function findState<T>(app: Fastify, name: string): T | undefined {
  const key = Object.getOwnPropertySymbols(app).find(({ description }) => description === name);
  return key && (Reflect.get(app, key) as T | undefined);
}

/** `property` is one that the state must have. */
function stateOf<T extends object>(app: Fastify, name: string, property?: keyof T & string): T {
  const state = findState<T>(app, name);
  rely(state && (property === undefined || property in state), {
    on: 'fastify',
    that: `an instance has ${property ?? 'its state'} under the symbol ${name}`,
  });
  return state;
}

/** Where the hook that runs all middleware stands, ahead of the one that was added last; -1 if it is not there. */
function placeOfMiddie(app: Fastify, hooks: Hooks): number {
  const isMiddie = (hook: unknown): boolean =>
    typeof hook === 'function' && hook.name.startsWith('runMiddie');
  if (Object.values(hooks).flat().some(isMiddie)) return hooks.onRequest.findIndex(isMiddie);
  // Monitoring agents wrap hooks, which then lose their names. Nest adds this one just before it makes the modules.
  return app.hasDecorator('use') ? hooks.onRequest.length - 2 : -1;
}

export class FastifyPlatform implements Platform {
  readonly routesLast = false;
  private readonly app: Fastify;
  private readonly options: { frameworkErrors?: OnRouterError };
  private readonly requestPrototype: object;
  private readonly enabledCors: { options?: object };
  private readonly mountedCors: { prefix: string; middleware: Middleware }[] = [];
  private middleware: readonly unknown[] | undefined;
  private gate: Middleware = (_request, _reply, next) => next();

  /** Hooks run in the order in which they were added, so ours is added before the app can add any. */
  constructor(
    private readonly adapter: Adapter & { readonly corsHook?: unknown },
    private readonly reliances: Reliances,
  ) {
    const app = (this.app = adapter.getInstance() as Fastify);
    this.options = stateOf<typeof this.options>(app, 'fastify.options');
    this.requestPrototype = stateOf<{ prototype: object }>(app, 'fastify.Request', 'prototype').prototype;
    this.enabledCors = watchCors(adapter);

    const { hooks } = this;
    app.addHook('onRequest', (request, reply, next) => {
      this.gate(request, reply, next);
    });
    app.after(() => {
      const middie = placeOfMiddie(app, hooks);
      if (middie >= 0) hooks.onRequest.splice(middie, 0, hooks.onRequest.pop()!);
    });

    app.addHook('onRoute', constraintsCheck(adapter, reliances));

    // The adapter hides each middleware in a wrapper, so the app's CORS is recognised on its way in.
    const use = adapter.use.bind(adapter);
    adapter.use = (...args) => {
      const prefix = typeof args[0] === 'string' ? /^[\w/.~-]*/.exec(args[0])![0] : '';
      for (const it of args.flat()) if (isCors(it)) this.mountedCors.push({ prefix, middleware: onRaw(it) });
      return use(...args);
    };
  }

  /** If middie keeps its list elsewhere, the app is taken to have some, which costs only time. */
  get hasMiddleware(): boolean {
    this.middleware ??= findState<unknown[]>(this.app, 'fastify-middie-middlewares') ?? [undefined];
    return this.middleware.length !== 0;
  }

  mount(gate: Middleware): void {
    checkAddress('fastify', this);
    this.gate = gate;
  }

  /** Nest's not-found handler sees every path but those that the router rejects: malformed, or with a parameter too long. */
  mountLast(step: Middleware): void {
    const { frameworkErrors: answer = (error, _request, reply) => reply.send(error) } = this.options;
    const screened = new WeakSet<object>();
    this.options.frameworkErrors = (error, request, reply) => {
      screened.add(rawRequestOf(request));
      // The router makes a bare request, whose `ip` does not follow `trustProxy`.
      Object.setPrototypeOf(request, this.requestPrototype);
      return step(request, reply, () => answer(error, request, reply));
    };
    screenUndecodableUrls(this.app.server, step, (request) => screened.has(request));
  }

  match(request: HttpRequest, accept: (path: string, params: Params) => boolean): void {
    const path = this.currentPath(request);
    if (path !== undefined) accept(path, request.params!);
  }

  currentPath(request: HttpRequest): string | undefined {
    return (request as { routeOptions?: { url?: string } }).routeOptions?.url;
  }

  addressOf({ headers, socket }: HttpRequest): string | undefined {
    return ipBy(this.requestPrototype, { raw: { headers, socket } });
  }

  cors({ url }: HttpRequest): Middleware[] {
    const { hooks, reliances } = this;
    if (this.enabledCors.options || this.app.hasPlugin('@fastify/cors'))
      reliances.check(this.adapter.corsHook || Object.values(hooks).flat().some(isCorsHook), NAMES_CORS_HOOK);
    else if (this.hasMiddleware && this.mountedCors.length === 0) checkCorsName(reliances);
    return [
      ...hooks.onRequest.filter(isCorsHook),
      ...this.mountedCors.flatMap(({ prefix, middleware }) => (url.startsWith(prefix) ? middleware : [])),
    ];
  }

  private get hooks(): Hooks {
    return stateOf<Hooks>(this.app, 'fastify.hooks', 'onRequest');
  }
}

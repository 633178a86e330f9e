import type { HttpRequest, Middleware, Params } from '../../core/http.js';
import {
  ipBy,
  isCors,
  runningPath,
  type Adapter,
  type Platform,
  type RoutedRequest,
} from '../../request/platform.js';

interface Table {
  readonly routes: readonly { readonly path: string; readonly handler: unknown }[];
  lookup(method: string, path: string): { seqs: readonly number[]; params: Params } | null;
  lookupRest(method: string, path: string, seqs: readonly number[]): { handler: unknown; params: Params }[];
}

/** A run of routes, or one middleware. */
interface Layer {
  readonly table?: Table;
  readonly handler?: Middleware;
  readonly matcher?: ((path: string) => unknown) | null;
}

interface Router {
  readonly stack: Layer[];
  /** Set if the adapter has options that change its requests, such as `trustProxy`. */
  readonly requestPrototype?: object;
  use(middleware: Middleware): unknown;
}

/** Mounted middleware that answers leaves its part of the path in `baseUrl`. */
const pathOf = (request: HttpRequest): string =>
  ((request as RoutedRequest).baseUrl ?? '') + (request as RoutedRequest).path;

/** Nest's own `NodeAdapter`. */
export class NodePlatform implements Platform {
  readonly routesLast = true;
  readonly currentPath = runningPath;
  private readonly router: Router;

  constructor(adapter: Adapter) {
    this.router = adapter.getInstance() as Router;
  }

  mount(gate: Middleware): void {
    this.router.use(gate);
    const { stack } = this.router;
    stack.unshift(stack.pop()!);
  }

  mountLast(step: Middleware): void {
    this.router.use(step);
  }

  match(request: HttpRequest, accept: (path: string, params: Params) => boolean): void {
    const { method } = request;
    const path = pathOf(request);
    for (const { table } of this.router.stack) {
      const found = table?.lookup(method, path);
      if (!table || found?.seqs[0] === undefined) continue;
      if (found.seqs.some((seq) => accept(table.routes[seq]!.path, found.params))) return;
      for (const { handler, params } of table.lookupRest(method, path, found.seqs)) {
        if (accept(table.routes.find((route) => route.handler === handler)!.path, params)) return;
      }
    }
  }

  addressOf({ headers, socket }: HttpRequest): string | undefined {
    const { requestPrototype } = this.router;
    return requestPrototype ? ipBy(requestPrototype, { headers, socket }) : socket.remoteAddress;
  }

  cors(request: HttpRequest): Middleware[] {
    return this.router.stack.flatMap(({ handler, matcher }) =>
      isCors(handler) && (!matcher || matcher(pathOf(request))) ? handler : [],
    );
  }
}

import { Inject, Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { Engine } from './engine.js';
import { graphqlRequestOf } from './graphql.js';
import type { HttpRequest, HttpResponse } from './http.js';
import { Passage, PASSAGE, type PassageHolder, type Verdict } from './passage.js';

/** Runs the policies that come before authentication. The module puts it ahead of every other guard. */
@Injectable()
export class IpThrottleGuard implements CanActivate {
  constructor(@Inject(Engine) private readonly engine: Engine) {}

  canActivate(context: ExecutionContext): Verdict {
    const type = context.getType<string>();
    if (type === 'http') {
      const request = context.getArgByIndex<HttpRequest & PassageHolder>(0);
      return this.enter(context, request, request, context.getArgByIndex(1));
    }
    const request = type === 'graphql' ? graphqlRequestOf(context) : undefined;
    return request === undefined || this.enter(context, context as PassageHolder, request, request.res);
  }

  private enter(
    context: ExecutionContext,
    holder: PassageHolder,
    request: HttpRequest,
    response: HttpResponse | undefined,
  ): Verdict {
    const route = this.engine.table.ofHandler(context.getClass(), context.getHandler(), request);
    const passage = holder[PASSAGE];
    if (route === undefined || route === passage?.route) return true;
    if (passage !== undefined) passage.route = route;
    if (route.exemption !== undefined) return true;
    return (holder[PASSAGE] ??= new Passage(this.engine, route, request, response, true)).beforeAuth();
  }
}

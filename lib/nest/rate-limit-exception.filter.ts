import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { rawOf, type HttpResponse } from './http.js';
import { RateLimitException } from './rate-limit.exception.js';

interface Reply extends HttpResponse {
  status(code: number): { send(body: unknown): unknown };
}

/** Sends a refusal as its contract wrote it. The module registers it for the whole app. */
@Catch(RateLimitException)
export class RateLimitExceptionFilter implements ExceptionFilter {
  catch(exception: RateLimitException, host: ArgumentsHost): Error | undefined {
    const type = host.getType<string>();
    // A plain error, since Apollo's driver would relabel an HttpException as an internal error.
    if (type === 'graphql')
      return Object.assign(new Error(exception.message), { extensions: exception.extensions });
    if (type !== 'http') return undefined;

    const response = host.getArgByIndex<Reply>(1);
    if (rawOf(response).headersSent) return undefined;
    // One that `RateLimiter` threw inside a handler has not been through a guard.
    response.header('Content-Type', 'application/json; charset=utf-8');
    for (const name in exception.headers) response.header(name, exception.headers[name]!);
    response.status(exception.getStatus()).send(exception.getResponse());
    return undefined;
  }
}

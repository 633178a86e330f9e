import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { rawOf, type HttpResponse } from './http.js';
import { RateLimitException } from './rate-limit.exception.js';

const JSON_TYPE = 'application/json; charset=utf-8';

interface Reply extends HttpResponse {
  /** Missing in a middleware on Fastify, which has only Node's response. */
  status?(code: number): { send(body: unknown): unknown };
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
    const { headers } = exception;
    if (response.status === undefined) {
      const raw = rawOf(response).writeHead(exception.getStatus(), { 'Content-Type': JSON_TYPE, ...headers });
      return void raw.end(JSON.stringify(exception.getResponse()));
    }
    // A guard has set the headers, unless it was `RateLimiter` that threw.
    if (response.getHeader('retry-after') === undefined) {
      response.header('Content-Type', JSON_TYPE);
      for (const name in headers) response.header(name, headers[name]!);
    }
    response.status(exception.getStatus()).send(exception.getResponse());
    return undefined;
  }
}

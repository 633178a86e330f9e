import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { throwError } from 'rxjs';
import { rawOf, type HttpResponse } from '../core/http.js';
import { sendRefusal, setHeaders } from '../transports/http/responses.js';
import { emitException } from '../transports/websocket/messages.js';
import { RateLimitException } from './rate-limit.exception.js';
import { SharedInNest } from './shared-class.js';

/**
 * Sends a `RateLimitException` in the contract's format. The module registers it globally, before any catch-all
 * filter.
 */
@SharedInNest('RateLimitExceptionFilter')
@Catch(RateLimitException)
export class RateLimitExceptionFilter implements ExceptionFilter {
  catch(exception: RateLimitException, host: ArgumentsHost): unknown {
    const type = host.getType<string>();
    if (type === 'http') {
      const response = host.getArgByIndex<HttpResponse>(1);
      if (rawOf(response).headersSent) return undefined;
      setHeaders(response, exception.headers);
      return sendRefusal(
        response,
        exception.getStatus(),
        exception.headers,
        JSON.stringify(exception.getResponse()),
      );
    }
    const { message, extensions } = exception;
    // A plain error, since Apollo's driver would relabel an HttpException as an internal error.
    if (type === 'graphql')
      return Object.assign(Object.create(Error.prototype), { message, stack: message, extensions });

    const payload = { ...extensions, status: 'error', statusCode: exception.getStatus(), message };
    if (type !== 'ws') return throwError(() => payload);
    const socket = host.switchToWs();
    return emitException(socket.getClient(), { ...payload, cause: { pattern: socket.getPattern() } });
  }
}

import { BadRequestException, Catch, ServiceUnavailableException, type ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { RateLimitConfigError, StoreUnavailableError } from 'nestjs-scoped-rate-limit';

/** `RateLimiter` checks its arguments and says what is wrong with them. The operator gets to read that. */
@Catch(RateLimitConfigError, StoreUnavailableError)
export class LimiterErrorFilter extends BaseExceptionFilter {
  override catch(error: Error, host: ArgumentsHost): void {
    const Answer = error instanceof RateLimitConfigError ? BadRequestException : ServiceUnavailableException;
    super.catch(new Answer(error.message), host);
  }
}

import { HttpException } from '@nestjs/common';
import type { Refusal } from '../contracts/contract.js';
import { messageOfStatus, type RefusalResponse } from '../contracts/respond.js';
import { errorPropertiesOf } from '../transports/graphql/refusal-error.js';
import { SharedInNest } from './shared-class.js';

/** A 429 or a 503 from the limiter. Its response is the contract's body. A guard has already set the headers. */
@SharedInNest('RateLimitException')
export class RateLimitException extends HttpException {
  readonly refusal: Refusal;
  /** `Retry-After` and any other headers that only a rejected request gets. */
  readonly headers: Readonly<Record<string, string>>;

  constructor({ refusal, body, headers }: Omit<RefusalResponse, 'repeats'>) {
    // A refusal is no fault to trace, and under a flood the stack would be most of its cost.
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(body, refusal.status);
    Error.stackTraceLimit = stackTraceLimit;
    this.refusal = refusal;
    this.headers = headers;
  }

  /** Spares `HttpException` from deriving a message from the name of the class. */
  override initMessage(): void {
    this.message = messageOfStatus(this.getStatus());
  }

  /** What GraphQL servers show under the error's `extensions`. */
  get extensions(): Record<string, unknown> {
    return errorPropertiesOf({ refusal: this.refusal, body: this.getResponse() as object }).extensions;
  }
}

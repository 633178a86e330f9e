import { Inject, Injectable, type NestMiddleware } from '@nestjs/common';
import { Engine } from './engine.js';
import type { HttpRequest, HttpResponse } from '../core/http.js';
import { SharedInNest } from './shared-class.js';

/**
 * The middleware that limits requests before authentication. With `gate: 'manual'`, mount it yourself with
 * `consumer.apply(RateLimitMiddleware)` or `app.use(app.get(RateLimitMiddleware).use)`.
 */
@SharedInNest('RateLimitMiddleware')
@Injectable()
export class RateLimitMiddleware implements NestMiddleware {
  constructor(@Inject(Engine) private readonly engine: Engine) {
    this.use = this.use.bind(this);
  }

  use(request: unknown, response: unknown, next: (error?: unknown) => void): void {
    const { gate } = this.engine;
    gate.run(gate.callOf(request as HttpRequest, response as HttpResponse), next);
  }
}

import { Controller, Get } from '@nestjs/common';
import { moduleOf, startApp } from '../../support/app.js';

@Controller()
export class ItemsController {
  @Get('items') items() {
    return [];
  }
}

/** Serves an app with a recipe's `rateLimit` module. The limiter's clock stands still, so counts are exact. */
export async function startWith(rateLimit, { controllers = [ItemsController], providers, ...rest } = {}) {
  const started = await startApp({
    module: moduleOf({ imports: [rateLimit], controllers, providers }),
    ...rest,
  });
  started.testing.advance(0);
  return started;
}

/** How often each value occurs, such as `{ 200: 120, 429: 1 }`. */
export function tally(values) {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}

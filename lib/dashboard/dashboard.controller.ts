import { Get, HttpException, Inject, Post, Req, Res } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { RateLimitConfigError, RateLimiter, StoreUnavailableError } from '../index.js';
import { runCommand } from './commands.js';
import { overviewOf } from './overview.js';
import { PAGE, SCRIPT_HASHES, STYLE_HASHES } from './page.generated.js';
import { textOf } from './reading.js';
import { checkSameOrigin, jsonBodyOf, pageNumberOf, SCRIPT_HEADER, type Request } from './requests.js';

const HEADERS = {
  'Content-Security-Policy': [
    "default-src 'none'",
    `script-src ${SCRIPT_HASHES}`,
    `style-src ${STYLE_HASHES}`,
    "connect-src 'self'",
    // For an empty icon, which keeps the browser from asking the app for one.
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'Cache-Control': 'no-store',
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
};

function statusOf(error: unknown): number {
  if (error instanceof RateLimitConfigError) return 400;
  if (error instanceof StoreUnavailableError) return 503;
  if (error instanceof HttpException) return error.getStatus();
  throw error;
}

/**
 * The page and its data share one URL, so no prefix, proxy or trailing slash can separate them. The handlers write their
 * own responses, which keeps the app's pipes, interceptors and filters from reshaping them.
 */
export class DashboardRoutes {
  @Inject(RateLimiter) private readonly limiter!: RateLimiter;
  @Inject(HttpAdapterHost) private readonly host!: HttpAdapterHost;

  @Get()
  show(@Req() request: Request, @Res() response: unknown): Promise<void> {
    if (request.headers[SCRIPT_HEADER] === undefined) return this.send(response, 200, 'text/html', PAGE);
    return this.answer(request, response, () => overviewOf(this.limiter, pageNumberOf(request)));
  }

  @Post()
  run(@Req() request: Request, @Res() response: unknown): Promise<void> {
    return this.answer(request, response, async () => runCommand(this.limiter, await jsonBodyOf(request)));
  }

  private async answer(request: Request, response: unknown, work: () => Promise<unknown>): Promise<void> {
    let status = 200;
    let body: unknown;
    try {
      checkSameOrigin(request);
      body = (await work()) ?? {};
    } catch (error) {
      status = statusOf(error);
      body = { dashboardError: textOf(error as Error) };
    }
    await this.send(response, status, 'application/json', JSON.stringify(body));
  }

  private async send(response: unknown, status: number, type: string, body: string): Promise<void> {
    const adapter = this.host.httpAdapter;
    for (const [name, value] of Object.entries({ ...HEADERS, 'Content-Type': `${type}; charset=utf-8` }))
      adapter.setHeader(response, name, value);
    // Fastify answers a second time if the handler ends before its asynchronous hooks have.
    await adapter.reply(response, body, status);
  }
}

import type { IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { BadRequestException, ForbiddenException, PayloadTooLargeException } from '@nestjs/common';

/** What the dashboard uses of any adapter's request. */
export type Request = IncomingMessage & { readonly body?: unknown; readonly query?: Record<string, unknown> };

/** The page's script sends it. No form, link or image can. */
export const SCRIPT_HEADER = 'x-rate-limit-dashboard';

const MAX_BODY_BYTES = 16_384;

/** Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost, and `Origin` with every cross-origin request. */
function isSameOrigin({ headers }: Request): boolean {
  const { origin, host = headers[':authority'], 'sec-fetch-site': site } = headers;
  if (site !== undefined) return site === 'same-origin';
  return origin === undefined || (URL.canParse(origin) && new URL(origin).host === host);
}

/** Protects against CSRF. The header alone would not, in an app whose CORS allows other origins to send it. */
export function checkSameOrigin(request: Request): void {
  if (request.headers[SCRIPT_HEADER] !== undefined && isSameOrigin(request)) return;
  throw new ForbiddenException(
    "The request did not come from the dashboard's own page. Behind a proxy, use HTTPS or forward the Host header.",
  );
}

export function pageNumberOf({ query }: Request): number {
  const page = Number(query?.page);
  return Number.isInteger(page) && page > 0 ? page : 0;
}

/** An app with `bodyParser: false` leaves the body unread. */
export async function jsonBodyOf(request: Request): Promise<unknown> {
  if (request.body !== undefined) return request.body;
  if (!(Number(request.headers['content-length']) <= MAX_BODY_BYTES))
    throw new PayloadTooLargeException(`The body needs a Content-Length of at most ${MAX_BODY_BYTES}.`);
  return json(request).catch(() => {
    throw new BadRequestException('The body is not JSON.');
  });
}

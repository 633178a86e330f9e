import { typeError } from './codes.js';

const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
const BODY_FIELDS = [
  'content-encoding',
  'content-language',
  'content-length',
  'content-location',
  'content-type',
];
/** What `fetch` does not send on to another origin. */
const ORIGIN_FIELDS = ['authorization', 'cookie', 'host', 'proxy-authorization'];

/** A runtime that keeps cookies from scripts, as a browser does, also hides where a redirect leads. */
export const runtimeShowsRedirects = (): boolean =>
  new Request('http://localhost', { headers: { cookie: 'a=b' } }).headers.has('cookie');

/**
 * Goes on from the response to a POST or PATCH that was sent with `redirect: 'manual'`, as the Fetch standard
 * would have. Only the first redirect is taken here, and `fetch` follows the rest.
 */
export async function followRedirect(
  response: Response,
  request: Request,
  init: RequestInit,
  send: typeof fetch,
): Promise<Response> {
  const { status } = response;
  const location = response.headers.get('location');
  if (location === null || !REDIRECT_STATUSES.includes(status)) return response;
  void response.body?.cancel().catch(() => undefined);

  const target = new URL(escapeBytes(location), request.url);
  if (!['http:', 'https:'].includes(target.protocol))
    throw typeError(
      'RL_INVALID_REDIRECT',
      `The server redirected to a URL that starts with ${target.protocol}, and only HTTP and HTTPS are followed.`,
    );

  const headers = new Headers(request.headers);
  const becomesGet = status === 303 || (status < 303 && request.method === 'POST');
  if (becomesGet) for (const name of BODY_FIELDS) headers.delete(name);
  if (target.origin !== new URL(request.url).origin) for (const name of ORIGIN_FIELDS) headers.delete(name);

  const [method, body] = becomesGet ? ['GET', null] : [request.method, init.body];
  const last = await send(target, { ...init, method, headers, body, redirect: 'follow' });
  return Object.defineProperty(last, 'redirected', { value: true });
}

/** A header's value has one character for each byte. */
const escapeBytes = (value: string): string =>
  value.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);

import { request as httpRequest } from 'node:http';
import { parseList } from 'structured-headers';
import { hasBody, LONG_ACCOUNT } from '../vocabulary.js';

export const ORIGIN = 'https://app.example';

const LIMITER_HEADER = /^(x-ratelimit-|ratelimit|retry-after)/;

function headersOf(id, { token, tenant, cost, isPaying, isInternal, isBrowser, isCrossSite }) {
  return {
    'x-id': id,
    ...(token && { authorization: `Bearer ${token}` }),
    ...(tenant && { 'x-tenant': tenant }),
    ...(cost && { 'x-cost': cost }),
    ...(isPaying && { 'x-paying': 'yes' }),
    ...(isInternal && { 'x-internal': 'yes' }),
    ...(isBrowser && { origin: ORIGIN }),
    ...(isCrossSite && { 'sec-fetch-site': 'cross-site' }),
  };
}

function ietfFieldsIn(headers) {
  const quotas = new Map(parseList(headers['ratelimit-policy']));
  const byName = (valueOf) =>
    Object.fromEntries(
      parseList(headers.ratelimit).map(([name, item]) => [name, valueOf(item, quotas.get(name))]),
    );
  return {
    policies: byName((item, quota) => `${item.get('r')} of ${quota.get('q')}`),
    resets: byName((item) => item.get('t')),
  };
}

function isReadableByBrowser(headers) {
  const exposed = (headers['access-control-expose-headers'] ?? '').toLowerCase().split(/,\s*/);
  const isHidden = (name) => LIMITER_HEADER.test(name) && !exposed.includes(name);
  return headers['access-control-allow-origin'] === ORIGIN && !Object.keys(headers).some(isHidden);
}

/** A response in the model's terms. */
function summaryOf({ statusCode: status, headers }, request) {
  const limit = headers['x-ratelimit-limit'];
  return {
    status,
    ...(limit && { budget: `${headers['x-ratelimit-remaining']} of ${limit}` }),
    ...(headers.ratelimit && ietfFieldsIn(headers)),
    ...(headers['retry-after'] && { retryAfter: Number(headers['retry-after']) }),
    ...(headers['x-should-retry'] && { shouldRetry: headers['x-should-retry'] }),
    ...(headers['cache-control'] && { cacheControl: headers['cache-control'] }),
    ...(request.isBrowser && isReadableByBrowser(headers) && { isReadableByBrowser: true }),
  };
}

/** One request on a connection of its own, as its client and the app's own code see it. */
export class RealRequest {
  place;
  response;
  handlerRuns = 0;
  /** Node's request, once the server has it. */
  incoming;
  isClosed = false;
  isGone = false;

  #client;
  #release;
  #restOfBody;

  constructor(id, request, port) {
    this.request = request;
    const [method, path] = request.route.replace(':item', request.item).split(' ');
    const json = JSON.stringify({ account: request.account?.replace(LONG_ACCOUNT, 'a'.repeat(600)) });
    const body = hasBody(request.route) ? (request.isMalformed ? `${json}}` : json) : '';
    const headers = {
      ...headersOf(id, request),
      ...(body && { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) }),
    };
    const options = { host: '127.0.0.1', port, method, path, headers, localAddress: request.ip };
    this.#client = httpRequest({ ...options, agent: false }, (response) => {
      response.resume().on('end', () => {
        this.response = summaryOf(response, request);
        this.place = undefined;
        this.#client.destroy();
      });
    });
    this.#client.on('error', (error) => {
      if (!this.isGone) this.response ??= { error: error.message };
    });
    if (body && request.holds.includes('body')) {
      this.#client.write(body.slice(0, -1));
      this.#restOfBody = body.slice(-1);
    } else this.#client.end(body);
  }

  /** Whether the server has all that the client has sent so far. */
  get hasArrived() {
    return this.incoming !== undefined && (this.incoming.complete || !this.#client.writableEnded);
  }

  /** The app's code calls this at each place. It returns a promise only if the request is held there. */
  reach(place) {
    if (place === 'handler') this.handlerRuns++;
    if (!this.request.holds.includes(place)) return;
    this.place = place;
    return new Promise((resolve) => (this.#release = resolve));
  }

  /** The request has passed the middleware, and so waits for whatever is left of its body. */
  reachParser() {
    if (this.#restOfBody === undefined) return;
    this.place = 'body';
    this.#release = () => this.#client.end(this.#restOfBody);
  }

  resume() {
    this.place = undefined;
    this.#release();
  }

  hangUp() {
    this.isGone = true;
    if (this.place === 'body') this.place = undefined;
    this.#client.destroy();
  }
}

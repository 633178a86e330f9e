import type { HttpRequest } from '../../core/http.js';
import type { Platform } from '../../transports/http/platform.js';
import { tryOut } from '../reliance.js';

/** What the limiter uses of Nest's HTTP adapter. */
export interface Adapter {
  getType(): string;
  getInstance(): unknown;
  use(...args: unknown[]): unknown;
  enableCors(options: unknown): unknown;
}

/** A request of Express or of the Node adapter, which copies its properties. */
export interface RoutedRequest extends HttpRequest {
  readonly path: string;
  readonly baseUrl?: string;
  readonly route?: { readonly path: unknown };
}

export function runningPath(request: HttpRequest): string | undefined {
  const path = (request as RoutedRequest).route?.path;
  return typeof path === 'string' ? path : undefined;
}

/** Calls the `ip` getter of a kind of request on an object that has only the `properties` which that reads. */
export const ipBy = (prototype: object, properties: object): string | undefined =>
  Object.assign(Object.create(prototype) as HttpRequest, properties).ip;

/** A getter that reads any other property throws. The gate would then let each request from a proxy in. */
export function checkAddress(framework: string, platform: Platform): void {
  const request = { headers: { 'x-forwarded-for': '192.0.2.1' }, socket: { remoteAddress: '192.0.2.2' } };
  tryOut({ on: framework, that: "request.ip reads only a request's headers and its socket" }, () => {
    platform.addressOf(request as object as HttpRequest);
    return true;
  });
}

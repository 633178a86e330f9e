import { readAddressList } from './address.js';
import { invalid, readWhole, type Whole } from '../core/validation.js';

/** Whether the hop that is `index` steps from the app is a proxy of its own. A Unix socket's peer has no IP address. */
export interface IsProxy {
  (address: string | undefined, index: number): boolean;
  readonly isList?: boolean;
}

/** No more entries of `X-Forwarded-For` than this are read. */
export const MAX_PROXIES = 16;

export const countingHops =
  (count: number): IsProxy =>
  (_address, index) =>
    index < count;

/** A hop count, or IP addresses and ranges: as an array, or comma-separated as in an environment variable. */
export function readProxies(proxies: Whole | readonly string[], name: string): IsProxy {
  if (typeof proxies === 'number' || (typeof proxies === 'string' && /^\s*\d+\s*$/.test(proxies))) {
    return countingHops(readWhole(proxies, name, 0, MAX_PROXIES));
  }
  if (typeof proxies !== 'string' && !Array.isArray(proxies)) {
    throw invalid(
      name,
      "the number of proxies in front of the app, or their IP addresses, such as ['10.0.0.0/8']",
      proxies,
    );
  }
  const isListed = readAddressList(typeof proxies === 'string' ? proxies.split(',') : proxies, name);
  const isProxy: IsProxy = (address, index) =>
    index < MAX_PROXIES && (address === undefined || isListed(address));
  return Object.assign(isProxy, { isList: true });
}

/** The nearest hop that is no proxy. Each proxy appends its peer, so the header is read from its end. */
export function behindProxies(
  peer: string | undefined,
  forwardedFor: string | undefined,
  isProxy: IsProxy,
): string | undefined {
  let address = peer;
  for (let index = 0, end = forwardedFor?.length ?? 0; end > 0 && isProxy(address, index); index++) {
    const comma = forwardedFor!.lastIndexOf(',', end - 1);
    address = forwardedFor!.slice(comma + 1, end).trim();
    end = comma;
  }
  return address;
}

import type { HttpRequest } from '../core/http.js';

const MAX_HOPS = 16;

/** The headers that a proxy may send in place of `X-Forwarded-For`, and how to read each. */
const OTHER_HEADERS: Record<string, string> = {
  'x-real-ip': "request.headers['x-real-ip']",
  forwarded: 'request.headers.forwarded?.match(/.*for="?([^";,]+)/i)?.[1]',
};

/** Someone on whose behalf an address says that it calls, and the setting that would count that caller instead. */
export function forwardedBy(
  address: string | undefined,
  { headers, socket }: HttpRequest,
): { caller: string; setting: string } | undefined {
  const forwardedFor = headers['x-forwarded-for'] as string | undefined;
  if (forwardedFor !== undefined) {
    const hops = [
      socket.remoteAddress ?? '',
      ...forwardedFor
        .split(',')
        .slice(-MAX_HOPS)
        .reverse()
        .map((it) => it.trim()),
    ];
    const index = hops.indexOf(address ?? hops[0]!);
    // A proxy on the caller's own machine repeats the address.
    const next = index < 0 ? -1 : hops.findIndex((hop, at) => at > index && hop !== hops[index]);
    return next < 0 ? undefined : { caller: hops[next]!, setting: `proxies: ${next}` };
  }
  if (address && address !== socket.remoteAddress) return undefined;
  const name = Object.keys(OTHER_HEADERS).find((it) => headers[it] !== undefined);
  if (name === undefined) return undefined;
  return { caller: String(headers[name]), setting: `clientAddress: (request) => ${OTHER_HEADERS[name]}` };
}

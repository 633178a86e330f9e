import { isIPv4, type Socket } from 'node:net';
import { coded } from '../core/codes.js';
import type { HttpRequest, RequestSource } from '../core/http.js';
import type { Notices } from '../core/log.js';
import { memoize } from '../core/memoize.js';
import { addressSubject, isPublicAddress } from './address.js';
import { forwardedBy, hopsOf } from './forwarded-by.js';
import { hostingOf, type Hosting } from './hosting.js';
import { textOf } from './identifier.js';
import { behindProxies, countingHops, type IsProxy } from './proxies.js';
import { instructionFor, ProxyAdvice } from './proxy-advice.js';

export interface AddressSettings {
  readonly clientAddress?: (request: HttpRequest) => string | undefined;
  readonly isProxy: IsProxy | undefined;
  readonly isAllowlisted: ((address: string) => boolean) | undefined;
  readonly ipv6Prefix: number;
}

const TRUSTS_ALL = coded(
  'RL_IP_SPOOFABLE',
  'The app trusts every proxy hop, so a client could spoof its IP address. The limiter trusts only the ' +
    'last X-Forwarded-For entry, and only from a peer on a private network.',
);
const UNNAMED = coded(
  'RL_PROXY_NOT_TRUSTED',
  'A request came with a forwarded IP address from a peer that is not a trusted proxy. If the app runs ' +
    "behind a proxy, all clients share the rate limit of that proxy's IP address.",
);
const LONGER_CHAIN = coded(
  'RL_PROXY_NOT_TRUSTED',
  "A request came with more X-Forwarded-For entries than the hosting platform's own proxy writes. If a " +
    "load balancer or a CDN, such as Firebase's, is in front of it, clients share the rate limits of its " +
    'IP addresses.',
);

/** The framework's `request.ip`, for a request of Node's that the framework has not seen. */
export type AddressOf = (request: Pick<HttpRequest, 'headers' | 'socket'>) => string | undefined;

const MAX_PROXIES_TO_MIDDLEWARE = 1000;

const LAST_HOP = countingHops(1);

/** A chain of untrusted IP addresses from the documentation range, longer than any real chain of proxies. */
const UNTRUSTED = Array.from({ length: 24 }, (_, hop) => `198.51.100.${hop + 1}`);

/** How the framework's `request.ip` works, as the app has set it up. */
interface Habits {
  readonly trustsEveryHop: boolean;
  /** An app may replace it with a getter that reads a header of its own. */
  readonly readsOtherHeaders: boolean;
}

/** Fastify does not expose its setting, so each framework is probed with a chain of untrusted IP addresses. */
function habitsOf(addressOf: AddressOf): Habits {
  let readsOtherHeaders = false;
  const get = (_headers: object, name: PropertyKey): string | undefined => {
    if (name === 'x-forwarded-for') return UNTRUSTED.join();
    readsOtherHeaders = true;
    return undefined;
  };
  const socket = { remoteAddress: UNTRUSTED.at(-1) } as Socket;
  const address = addressOf({ headers: new Proxy({}, { get }), socket });
  return { trustsEveryHop: address === UNTRUSTED[0], readsOtherHeaders };
}

/** Finds the client IP, and never lets a client spoof it. */
export class ClientAddress {
  readonly advice: ProxyAdvice;
  private readonly hosting = hostingOf(process.env);
  /** The peers for whose requests middleware has changed the client IP. */
  private readonly proxiesToMiddleware = new Set<string>();
  /** The connections of trusted proxies. To ask the framework about one again costs as much as all the counting. */
  private readonly fromProxies = new WeakSet<Socket>();
  private readonly parse = memoize((text) => addressSubject(text, this.settings.ipv6Prefix));
  private known: Habits | undefined;

  constructor(
    private readonly settings: AddressSettings,
    private readonly addressOf: AddressOf,
    private readonly notices: Notices,
  ) {
    this.advice = new ProxyAdvice(settings.isProxy, notices);
  }

  /** The client IP as it was reported, which may be any string. Undefined if `clientAddress` returns none. */
  of(source: RequestSource, peer: string | undefined, forwardedFor: string | undefined): string | undefined {
    const { clientAddress, isProxy } = this.settings;
    // On a platform, only its health checks come without the header.
    if (forwardedFor !== undefined || this.hosting === undefined) this.advice.observe(peer, forwardedFor);
    if (clientAddress !== undefined)
      return textOf(clientAddress(source.request), 'clientAddress') ?? undefined;
    const request = source.incoming;
    if (isProxy !== undefined) return behindProxies(peer, forwardedFor, isProxy) ?? '';
    const namesOne = !!forwardedFor && !forwardedFor.includes(',');
    if (namesOne && this.fromProxies.has(request.socket) && !Object.hasOwn(request, 'ip'))
      return forwardedFor;
    return this.byFramework(request, peer, forwardedFor) ?? '';
  }

  /** A request that an allowlisted IP address only forwards is not exempt. */
  isAllowlisted(address: string | undefined, request: HttpRequest): boolean {
    if (!this.settings.isAllowlisted?.(address ?? request.socket.remoteAddress ?? '')) return false;
    const forwarded = forwardedBy(address, request);
    if (forwarded === undefined) return true;
    this.notices.warn(
      coded(
        'RL_PROXY_ALLOWLISTED',
        "The allowlist covers an IP address that forwards other clients' requests, and those are not " +
          `exempt. If it is your proxy, ${instructionFor(this.advice.settingFor(forwarded))}`,
      ),
      'allowlisted proxy',
    );
    return false;
  }

  /** A value that is not an IP address must not get a new bucket: it counts against the peer that sent it. */
  subjectOf(address: string | undefined, peer: string | undefined): string {
    if (address !== undefined && isIPv4(address)) return address;
    return this.parse(address ?? '') ?? this.parse(peer ?? '') ?? 'unknown';
  }

  /** Whether `of` may now answer otherwise than it did when the request had that `X-Forwarded-For`. */
  mayHaveChanged(request: HttpRequest, forwardedFor: unknown): boolean {
    return (
      this.settings.clientAddress !== undefined ||
      request.headers['x-forwarded-for'] !== forwardedFor ||
      Object.hasOwn(request, 'ip')
    );
  }

  isProxyToMiddleware(peer: string | undefined): boolean {
    return this.proxiesToMiddleware.has(peer ?? '');
  }

  /** Middleware has changed a request's client IP. If that was its `peer`'s, the peer is a proxy and not a client. */
  moved(peer: string | undefined): void {
    const proxies = this.proxiesToMiddleware;
    if (peer !== undefined) proxies.add(peer);
    if (proxies.size > MAX_PROXIES_TO_MIDDLEWARE) proxies.delete(proxies.values().next().value!);
    this.notices.warn(
      coded(
        'RL_IP_SET_BY_MIDDLEWARE',
        'Middleware sets the client IP after the limiter has counted the request, so the guard has to ' +
          "correct the count. To limit requests before authentication middleware, set gate: 'manual' and " +
          'mount RateLimitMiddleware right after the middleware that sets the IP address.',
      ),
    );
  }

  /** What the framework's setting makes of the request; where that trusts nobody or anybody, the platform's rule. */
  private byFramework(
    request: HttpRequest,
    peer: string | undefined,
    forwardedFor: string | undefined,
  ): string | undefined {
    const { headers } = request;
    const { hosting } = this;
    const chosen = 'ip' in request ? request.ip : this.addressOf(request);
    const vouched = hosting?.header && (headers[hosting.header] as string | undefined);
    if ((forwardedFor ?? vouched ?? headers.forwarded ?? headers['x-real-ip']) === undefined) return chosen;

    const trustsAll = forwardedFor !== undefined && this.habits.trustsEveryHop;
    if (Object.hasOwn(request, 'ip')) return chosen;
    if (chosen !== peer && !trustsAll) {
      if (forwardedFor && chosen === forwardedFor && !this.habits.readsOtherHeaders)
        this.fromProxies.add(request.socket);
      return chosen;
    }
    if (hosting !== undefined && !isPublicAddress(peer ?? ''))
      return vouched || this.behindPlatform(hosting, request, peer, forwardedFor);
    if (trustsAll) {
      this.advice.give(TRUSTS_ALL, request);
      return isPublicAddress(peer ?? '') ? peer : behindProxies(peer, forwardedFor, LAST_HOP);
    }
    // A trusted proxy that forwards a request from its own machine names itself.
    if (forwardedFor && hopsOf(forwardedFor).every((hop) => hop === peer)) return peer;
    this.advice.give(UNNAMED, request);
    return peer;
  }

  private behindPlatform(
    { hops, mayHaveEdge }: Hosting,
    request: HttpRequest,
    peer: string | undefined,
    forwardedFor: string | undefined,
  ): string | undefined {
    const address = behindProxies(peer, forwardedFor, countingHops(hops));
    if (mayHaveEdge && address !== forwardedFor) this.advice.give(LONGER_CHAIN, request, address);
    return address;
  }

  private get habits(): Habits {
    return (this.known ??= habitsOf(this.addressOf));
  }
}

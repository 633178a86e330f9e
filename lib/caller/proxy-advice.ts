import { coded, type Coded } from '../core/codes.js';
import type { HttpRequest } from '../core/http.js';
import type { Notices } from '../core/log.js';
import { addressSubject, isPublicAddress } from './address.js';
import { forwardedBy, type Forwarding } from './forwarded-by.js';
import { ObservedChains } from './observed-chains.js';
import type { IsProxy } from './proxies.js';

/** Among so many requests, some have a chain that only proxies wrote. Later ones are spared the work. */
const REQUESTS_READ = 100;
const MAX_HEADER_PROXIES = 100;

const LIST = 'proxies: [';

/** The sentence that tells how to apply a setting. */
export function instructionFor(setting: string): string {
  const instruction = `set ${setting} in the options of RateLimitModule.`;
  if (!setting.startsWith(LIST)) return instruction;
  return (
    `${instruction} Add any proxy of yours that this list lacks, or its CIDR range. A hop count is not ` +
    'safe when requests pass through different numbers of proxies.'
  );
}

/**
 * Works out the setting that would tell forwarded clients apart, and under which none of those seen so far could
 * spoof its IP address. If a later request shows that one could, a warning corrects the advice.
 */
export class ProxyAdvice {
  private readonly chains = new ObservedChains();
  /** By peer, for those that name their clients in another header. An `X-Forwarded-For` from them is a client's own. */
  private readonly headerCodes = new Map<string, string>();
  private requestsRead = 0;
  private given: { way: Forwarding; listed: number | undefined; setting: string } | undefined;

  constructor(
    private readonly present: IsProxy | undefined,
    private readonly notices: Notices,
  ) {}

  /** Is told of every request. */
  observe(peer: string | undefined, forwardedFor: string | undefined): void {
    if (this.chains.add(peer ?? '', forwardedFor)) this.reconsider();
  }

  /** Warns once of forwarded requests that the settings do not explain. `counted` is the peer unless it is given. */
  give(problem: Coded, request: HttpRequest, counted?: string): void {
    if (this.requestsRead >= REQUESTS_READ) return;
    const way = forwardedBy(counted, request);
    if (way === undefined) return;
    this.requestsRead++;
    this.noteHeader(way);
    if (this.given !== undefined) return;
    const fix =
      `If only your own proxies wrote this request's forwarding headers, ${instructionFor(this.settingFor(way))} ` +
      "It takes the place of Express's 'trust proxy' and Fastify's trustProxy.";
    this.notices.warn(`${problem} ${fix}`);
  }

  /** Whether no number of proxies and no header is safe, and would count another client than now. */
  needsList(way: Forwarding): boolean {
    this.noteHeader(way);
    const peer = way.via[0]!;
    if (this.headerCodes.has(peer)) return false;
    // A number in place of a list could trust too few hops for other clients.
    if (this.present?.isList || way.headerCode !== undefined || this.headerCodes.size > 0) return true;
    return this.chains.shortest <= way.trusted || this.chains.hasDirectClient(peer);
  }

  /** The setting to advise. If that is a list, it has the first `listed` hops at most. */
  settingFor(way: Forwarding, listed?: number): string {
    const setting = this.needsList(way) ? this.listFor(way, listed) : this.ruleFor(way);
    this.given = { way, listed, setting };
    return setting;
  }

  private noteHeader({ via, headerCode }: Forwarding): void {
    // A peer on the internet that sends no `X-Forwarded-For` is taken for a client.
    const peer = via[0]!;
    if (headerCode === undefined || isPublicAddress(peer) || this.headerCodes.has(peer)) return;
    if (this.headerCodes.size >= MAX_HEADER_PROXIES) return;
    this.headerCodes.set(peer, headerCode);
    this.reconsider();
  }

  private ruleFor({ via }: Forwarding): string {
    const peer = via[0]!;
    const code = this.headerCodes.get(peer);
    if (code === undefined) return `proxies: ${Math.min(via.length, this.chains.shortest)}`;
    if (!this.chains.hasPeerBesides(peer)) return `clientAddress: (request) => ${code}`;
    const own = 'request.socket.remoteAddress';
    return `clientAddress: (request) => (${own} ?? '') === '${peer}' ? ${code} : ${own}`;
  }

  /** One request shows nothing of a hop that is not trusted yet, unless that is a peer on a private network. */
  private listFor({ via, trusted }: Forwarding, listed?: number): string {
    const hops = via.slice(0, listed ?? (trusted || (isPublicAddress(via[0]!) ? 0 : 1)));
    const proxies = hops.flatMap((hop) => {
      const address = addressSubject(hop, 128);
      return address === undefined || this.chains.isClient(address) ? [] : [`'${address}'`];
    });
    return `${LIST}${[...new Set(proxies)].join(', ')}]`;
  }

  private reconsider(): void {
    if (this.given === undefined) return;
    const { way, listed, setting } = this.given;
    // A list is safe however clients come, so it is only ever shortened.
    const safe = setting.startsWith(LIST) ? this.listFor(way, listed) : this.settingFor(way, listed);
    if (safe === setting) return;
    this.given = { way, listed, setting: safe };
    this.notices.warn(
      coded(
        'RL_IP_SPOOFABLE',
        'A request came through fewer proxies, so its client could spoof its IP address under the ' +
          `setting advised earlier. Instead, ${instructionFor(safe)}`,
      ),
    );
  }
}

import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { invalid } from '../core/validation.js';
import { addressSubject } from './address.js';
import { parseIpv4, parseIpv6 } from './ip-groups.js';

/**
 * An IP address or a CIDR range in canonical form, with the host bits cleared. One IPv6 address stands for its
 * network, as it does wherever it is counted.
 */
export function readIpRange(value: unknown, name: string, ipv6Prefix: number): string {
  const [, written = '', digits] = /^\s*([^/%\s]{1,45})(?:\/(\d{1,3}))?\s*$/.exec(String(value)) ?? [];
  const writtenBits = { 4: 32, 6: 128 }[isIP(written)];
  if (typeof value !== 'string' || writtenBits === undefined || Number(digits) > writtenBits)
    throw invalid(name, "an IP address or a CIDR range, such as '203.0.113.0/24'", value);

  const hostBits = digits === undefined ? 0 : writtenBits - Number(digits);
  // An IPv4 address may be wrapped in an IPv6 one.
  const address = ipaddr.parse(hostBits <= 32 ? addressSubject(written, 128)! : written);
  const [kind, bits] = address.kind() === 'ipv4' ? [ipaddr.IPv4, 32] : [ipaddr.IPv6, 128];
  const length = digits === undefined && bits === 128 ? ipv6Prefix : bits - hostBits;
  const network = kind.networkAddressFromCIDR(`${address.toString()}/${length}`).toString();
  return bits === 32 && length === 32 ? network : `${network}/${length}`;
}

const GROUP_BITS = 16;

/** The first `length` bits of an IP address, with one character for each group. */
function prefixOf(groups: Uint16Array, length: number): string {
  let prefix = '';
  for (let at = 0, left = length; left > 0; at++, left -= GROUP_BITS)
    prefix += String.fromCharCode(groups[at]! & (-1 << Math.max(0, GROUP_BITS - left)));
  return prefix;
}

/** The bit that stands for a prefix length in a set of them. Lengths 32 apart share a bit, which costs only a look-up. */
const bitOf = (length: number): number => 1 << length;

/**
 * The ranges of IPv4 or of IPv6. A public blocklist has about 17 prefix lengths, and a look-up for each took 4% of a
 * request's time. So an index says which lengths occur in each network, and most clients need no look-up.
 */
class Family<T> {
  /** By prefix length, and then by `prefixOf`. */
  private readonly ranges = new Map<number, Map<string, T>>();
  /** Undefined while there are no ranges. */
  private index: Int32Array | undefined;
  private size = 0;
  /** The ranges that were removed since the index was built, and are still in it. */
  private removed = 0;

  /** The index has an entry for each network of `networkBits`. For 32, several networks share one. */
  constructor(
    private readonly networkBits: 16 | 32,
    private readonly prefer: (one: T, other: T) => T,
  ) {}

  get isEmpty(): boolean {
    return this.index === undefined;
  }

  set(groups: Uint16Array, length: number, value: T | undefined): void {
    const prefix = prefixOf(groups, length);
    const ofLength = this.ranges.get(length) ?? new Map<string, T>();
    if (ofLength.delete(prefix)) this.size--;
    if (value === undefined) {
      if (++this.removed > this.size) this.rebuildIndex();
      return;
    }
    this.ranges.set(length, ofLength.set(prefix, value));
    this.size++;
    this.addToIndex(prefix, length);
  }

  find(groups: Uint16Array): T | undefined {
    const lengths = this.index![this.entryOf(groups[0]!, groups[1]!)]!;
    if (lengths === 0) return undefined;
    let found: T | undefined;
    for (const [length, ofLength] of this.ranges) {
      const value = lengths & bitOf(length) ? ofLength.get(prefixOf(groups, length)) : undefined;
      if (value !== undefined) found = found === undefined ? value : this.prefer(found, value);
    }
    return found;
  }

  private entryOf(first: number, second: number): number {
    return this.networkBits === 16 ? first : first ^ second;
  }

  private addToIndex(prefix: string, length: number): void {
    const index = (this.index ??= new Int32Array(2 ** GROUP_BITS));
    const entry = this.entryOf(prefix.charCodeAt(0) || 0, prefix.charCodeAt(1) || 0);
    // A wide range covers the entries that differ from that one in their lowest bits.
    const count = 2 ** Math.min(GROUP_BITS, Math.max(0, this.networkBits - length));
    for (let low = 0; low < count; low++) index[entry ^ low]! |= bitOf(length);
  }

  private rebuildIndex(): void {
    this.index = undefined;
    this.removed = 0;
    for (const [length, ofLength] of this.ranges)
      for (const prefix of ofLength.keys()) this.addToIndex(prefix, length);
  }
}

/** Values by IP range. */
export class IpRanges<T> {
  private readonly ipv4: Family<T>;
  private readonly ipv6: Family<T>;
  /** The IP address that is being set or looked up. */
  private readonly groups = new Uint16Array(8);
  /** A request is looked up at the gate and again at the first guard, mostly with no other request in between. */
  private lastIpv6Miss: string | undefined;

  /** `prefer` chooses between the values of two ranges that overlap. */
  constructor(prefer: (one: T, other: T) => T) {
    this.ipv4 = new Family(16, prefer);
    this.ipv6 = new Family(32, prefer);
  }

  /** Sets the value of a range in the form that `readIpRange` returns, or removes it. */
  set(range: string, value: T | undefined): void {
    const [network, length = '32'] = range.split('/') as [string, string?];
    const { groups } = this;
    this.lastIpv6Miss = undefined;
    if (parseIpv6(network, groups)) this.ipv6.set(groups, Number(length), value);
    else if (parseIpv4(network, groups)) this.ipv4.set(groups, Number(length), value);
  }

  /** `subject` is how a client's IP address is counted. For IPv6, `full` has the bits that this leaves out. */
  find(subject: string, full = subject): T | undefined {
    const { ipv4, ipv6, groups } = this;
    if (!subject.includes(':'))
      return !ipv4.isEmpty && parseIpv4(subject, groups) ? ipv4.find(groups) : undefined;
    if (ipv6.isEmpty || full === this.lastIpv6Miss) return undefined;
    // A proxy may add brackets, a port or a zone, or report something that is no IP address.
    if (!parseIpv6(full, groups) && !parseIpv6(addressSubject(full, 128) ?? '', groups))
      return parseIpv6(subject, groups) ? ipv6.find(groups) : undefined;
    const found = ipv6.find(groups);
    if (found === undefined) this.lastIpv6Miss = full;
    return found;
  }
}

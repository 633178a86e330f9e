import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { memoize } from '../core/memoize.js';
import { invalid } from '../core/validation.js';
import { addressSubject } from './address.js';

const DOT = 46;
const ZERO = 48;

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

/** The bits of a plain IPv4 address. ipaddr.js takes a tenth of a request's time for that. */
function ipv4BitsOf(text: string): number {
  let bits = 0;
  let byte = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === DOT) {
      bits = (bits | byte) << 8;
      byte = 0;
    } else byte = 10 * byte + code - ZERO;
  }
  return bits | byte;
}

/** As binary digits. V8 hashes a BigInt by its lowest 64 bits, which most networks have in common. */
const ipv6BitsIn = (text: string): string =>
  ipaddr.IPv6.parse(text)
    .parts.map((part) => part.toString(2).padStart(16, '0'))
    .join('');

/** The bit that stands for a prefix length in a set of lengths. 32 shares its bit with 0, which costs one look-up. */
const bitOf = (length: number): number => 1 << length;

/**
 * For each /16 network, the prefix lengths of the IPv4 ranges that may overlap it. A list from a public feed has about
 * 17 lengths, and looking up each of them took 4% of a request's time. With this, most clients need none.
 */
class LengthIndex {
  private readonly lengths = new Int32Array(2 ** 16);

  add(prefix: number, length: number): void {
    const first = prefix >>> 16;
    const end = first + 2 ** Math.max(0, 16 - length);
    for (let network = first; network < end; network++) this.lengths[network]! |= bitOf(length);
  }

  at(bits: number): number {
    return this.lengths[bits >>> 16]!;
  }
}

/** The ranges of one length, by their leading bits. */
interface Level<Bits, T> {
  readonly length: number;
  readonly ranges: Map<Bits, T>;
}

/** Values by IP range. A look-up costs at most one step for each prefix length that is in use. */
export class IpRanges<T> {
  private ipv4: Level<number, T>[] = [];
  private ipv6: Level<string, T>[] = [];
  /** Undefined until there is an IPv4 range. */
  private index: LengthIndex | undefined;
  /** The IPv4 ranges that were removed since the index was built, and are still in it. */
  private removed = 0;
  /** A request is looked up at the gate and again at the first guard, mostly with no other request in between. */
  private lastIpv6Miss: string | undefined;
  private readonly ipv6BitsOf = memoize((text) => {
    const address = addressSubject(text, 128);
    return address?.includes(':') ? ipv6BitsIn(address) : undefined;
  });

  /** `prefer` chooses between the values of two ranges that overlap. */
  constructor(private readonly prefer: (one: T, other: T) => T) {}

  /** Sets the value of a range in the form that `readIpRange` returns, or removes it. */
  set(range: string, value: T | undefined): void {
    const [network, digits = '32'] = range.split('/') as [string, string?];
    const length = Number(digits);
    if (network.includes(':')) {
      this.ipv6 = withRange(this.ipv6, length, ipv6BitsIn(network).slice(0, length), value);
      this.lastIpv6Miss = undefined;
      return;
    }
    const prefix = ipv4BitsOf(network);
    this.ipv4 = withRange(this.ipv4, length, prefix, value);
    if (value !== undefined) (this.index ??= new LengthIndex()).add(prefix, length);
    else if (++this.removed > this.ipv4.reduce((sum, { ranges }) => sum + ranges.size, 0))
      this.rebuildIndex();
  }

  /** `subject` is how a client's IP address is counted. For IPv6, `full` has the bits that this leaves out. */
  find(subject: string, full = subject): T | undefined {
    if (subject.includes(':')) return this.ipv6.length === 0 ? undefined : this.findIpv6(subject, full);
    if (this.index === undefined) return undefined;
    const bits = ipv4BitsOf(subject);
    const lengths = this.index.at(bits);
    // The subject of a client without an IP address has no dot.
    if (lengths === 0 || !subject.includes('.')) return undefined;
    let found: T | undefined;
    for (const { length, ranges } of this.ipv4) {
      if (lengths & bitOf(length))
        found = this.better(found, ranges.get(length && bits & (-1 << (32 - length))));
    }
    return found;
  }

  private findIpv6(subject: string, full: string): T | undefined {
    const bits = this.ipv6BitsOf(full) ?? ipv6BitsIn(subject);
    if (bits === this.lastIpv6Miss) return undefined;
    let found: T | undefined;
    for (const { length, ranges } of this.ipv6) found = this.better(found, ranges.get(bits.slice(0, length)));
    if (found === undefined) this.lastIpv6Miss = bits;
    return found;
  }

  private better(one: T | undefined, other: T | undefined): T | undefined {
    return one === undefined || other === undefined ? (one ?? other) : this.prefer(one, other);
  }

  private rebuildIndex(): void {
    this.index = undefined;
    this.removed = 0;
    for (const { length, ranges } of this.ipv4)
      for (const prefix of ranges.keys()) (this.index ??= new LengthIndex()).add(prefix, length);
  }
}

function withRange<Bits, T>(
  levels: Level<Bits, T>[],
  length: number,
  prefix: Bits,
  value: T | undefined,
): Level<Bits, T>[] {
  const level = levels.find((it) => it.length === length) ?? { length, ranges: new Map<Bits, T>() };
  if (value === undefined) level.ranges.delete(prefix);
  else level.ranges.set(prefix, value);
  return [...new Set([...levels, level])].filter(({ ranges }) => ranges.size > 0);
}

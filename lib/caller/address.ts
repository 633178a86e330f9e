import { isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { memoize } from '../core/memoize.js';
import { invalid, readList } from '../core/validation.js';

type Address = ipaddr.IPv4 | ipaddr.IPv6;

/** Well above the longest IPv6 address with a zone and a port. */
const MAX_LENGTH = 100;

/** Some proxies forward `[ip]`, `[ip]:port` or `a.b.c.d:port`. */
const WITH_PORT = /^\[(.+)\](?::\d+)?$|^([\d.]+):\d+$/;

/** The IPv6 ranges that carry an IPv4 address: where its bytes start, and the mask that hides them. */
const WRAPPINGS = [
  { range: '::ffff:0:0/96', offset: 12, mask: 0 }, // mapped
  { range: '::ffff:0:0:0/96', offset: 12, mask: 0 }, // translated
  { range: '::/96', offset: 12, mask: 0 }, // compatible
  { range: '64:ff9b::/96', offset: 12, mask: 0 }, // NAT64
  { range: '2002::/16', offset: 2, mask: 0 }, // 6to4
  { range: '2001::/32', offset: 12, mask: 0xff }, // Teredo
].map((wrapping) => ({ ...wrapping, range: ipaddr.IPv6.parseCIDR(wrapping.range) }));

function unwrap(address: Address): Address {
  if (address instanceof ipaddr.IPv4) return address;
  const wrapping = WRAPPINGS.find(({ range }) => address.match(range));
  if (wrapping === undefined) return address;
  const { offset, mask } = wrapping;
  const bytes = address.toByteArray().slice(offset, offset + 4);
  // No IPv4 host starts with 0; that spares `::1`.
  return bytes[0] === mask ? address : new ipaddr.IPv4(bytes.map((byte) => byte ^ mask));
}

/** Parses an IP address, and unwraps an IPv4 address from any IPv6 form. */
function parseAddress(text: string, read = unwrap): Address | undefined {
  if (text.length > MAX_LENGTH) return undefined;
  try {
    return read(ipaddr.parse(text.trim().replace(WITH_PORT, '$1$2')));
  } catch {
    return undefined;
  }
}

/** The canonical form under which an IP address is counted, or undefined if `text` is not one. */
export function addressSubject(text: string, ipv6Prefix: number): string | undefined {
  if (isIPv4(text)) return text;
  const address = parseAddress(text);
  if (!(address instanceof ipaddr.IPv6)) return address?.toString();
  const network = address.parts.map((part, index) => {
    const hostBits = Math.min(16, Math.max(0, 16 * (index + 1) - ipv6Prefix));
    return (part >> hostBits) << hostBits;
  });
  return new ipaddr.IPv6(network).toString();
}

/** Whether `text` is an IP address on the open internet, rather than a private, loopback or link-local one. */
export const isPublicAddress = memoize((text) => parseAddress(text)?.range() === 'unicast');

function readRange(entry: string, name: string): [Address, number] {
  try {
    const text = entry.trim();
    const [written, prefix] = text.includes('/') ? ipaddr.parseCIDR(text) : [ipaddr.parse(text)];
    const bits = written.toByteArray().length * 8;
    const mapped = written instanceof ipaddr.IPv6 && written.isIPv4MappedAddress();
    const address = prefix === undefined || (mapped && prefix >= 96) ? unwrap(written) : written;
    return [address, (prefix ?? bits) - (bits - address.toByteArray().length * 8)];
  } catch {
    throw invalid(name, "an IP address or a CIDR range, such as '10.0.0.0/8'", entry);
  }
}

/** Turns a list of IP addresses and CIDR ranges into a function that tests whether it contains an IP address. */
export function readAddressList(entries: readonly string[], name: string): (text: string) => boolean {
  const ranges = readList(entries, name).map((entry, index) => readRange(entry, `${name}[${index}]`));
  return memoize((text) => {
    const written = parseAddress(text, (address) => address);
    if (written === undefined) return false;
    const forms = [written, unwrap(written)];
    return ranges.some(([base, prefix]) =>
      forms.some((it) => it.kind() === base.kind() && it.match(base, prefix)),
    );
  });
}

// Parsers for the request path, where ipaddr.js would take a tenth to a quarter of a request's time. Each writes an IP
// address into `groups`, as 16 bits for each element, and allocates nothing.

const DOT = 46;
const ZERO = 48;
const COLON = 58;
const IPV6_GROUPS = 8;

/** `text` must be a valid IPv4 address or have no dot. Returns whether it was an address. */
export function parseIpv4(text: string, groups: Uint16Array): boolean {
  let bits = 0;
  let byte = 0;
  let hasDot = false;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === DOT) {
      bits = (bits | byte) << 8;
      byte = 0;
      hasDot = true;
    } else byte = 10 * byte + code - ZERO;
  }
  groups[0] = bits >>> 16;
  groups[1] = bits | byte;
  return hasDot;
}

/** The value of a hexadecimal digit, or -1. */
function digitOf(code: number): number {
  if (code >= ZERO && code <= ZERO + 9) return code - ZERO;
  const letter = (code | 32) - 97;
  return letter >= 0 && letter < 6 ? 10 + letter : -1;
}

/** Returns whether `text` is a valid IPv6 address of only hexadecimal digits and colons. */
export function parseIpv6(text: string, groups: Uint16Array): boolean {
  let count = 0;
  /** Where `::` stands for the missing groups. */
  let gap = text.charCodeAt(0) === COLON && text.charCodeAt(1) === COLON ? 0 : -1;
  for (let at = gap === 0 ? 2 : 0; at < text.length;) {
    const start = at;
    let group = 0;
    for (let digit; at < text.length && (digit = digitOf(text.charCodeAt(at))) >= 0; at++)
      group = (group << 4) | digit;
    if (at === start || at > start + 4 || count === IPV6_GROUPS) return false;
    groups[count++] = group;
    if (at === text.length) break;
    if (text.charCodeAt(at++) !== COLON || at === text.length) return false;
    if (gap < 0 && text.charCodeAt(at) === COLON) {
      gap = count;
      at++;
    }
  }
  const missing = IPV6_GROUPS - count;
  if (gap < 0) return missing === 0;
  for (let to = IPV6_GROUPS - 1; to >= gap; to--)
    groups[to] = to - missing >= gap ? groups[to - missing]! : 0;
  return missing > 0;
}

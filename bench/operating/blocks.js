// A list of blocked ranges as public feeds have them: of many lengths, and with none of the benchmark's clients.
import assert from 'node:assert/strict';

export const RANGE_COUNT = 10_000;

/** One in ten is of IPv6, from /32 to /64. The others are from /16 to /32. */
function rangeOf(n) {
  if (n % 10 === 9) return `2a0f:${n.toString(16)}::/${[32, 48, 56, 64][Math.floor(n / 10) % 4]}`;
  return `${11 + (n >> 7)}.${2 * (n & 127)}.${(n * 7) & 255}.${(n * 13) & 255}/${16 + (n % 17)}`;
}

export const BLOCKED_IP = '11.0.0.1';

/** A client between the IPv4 ranges, far from the one before it, so that its look-up finds nothing in the CPU's cache. */
export const scatteredAddressOf = (n) =>
  `${11 + (n % 79)}.${2 * ((n * 37) & 127) + 1}.${(n * 101) & 255}.${(n * 59) & 255}`;

/** The same between the IPv6 ranges. */
export const scatteredIpv6Of = (n) =>
  `2a0f:${(10 * ((n * 37) % 1000) + (n % 9)).toString(16)}:${(n + 1).toString(16)}:4a00:9c1e:7bff:fe3d:52a1`;

export async function blockRanges(limiter) {
  const ranges = Array.from({ length: RANGE_COUNT }, (_, n) => rangeOf(n));
  await Promise.all(ranges.map((ip) => limiter.block({ ip }, { note: 'From a feed of abusive networks' })));
  assert.equal((await limiter.inspect('ip', BLOCKED_IP)).blocked, true);
}

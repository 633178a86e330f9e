import { BlockList, isIPv6 } from 'node:net';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import ipaddr from 'ipaddr.js';
import { addressSubject } from '../../lib/caller/address.js';
import { parseIpv6 } from '../../lib/caller/ip-groups.js';
import { IpRanges, readIpRange } from '../../lib/caller/ip-ranges.js';

const read = (text) => readIpRange(text, 'ip', 56);

test.each([
  [' 203.0.113.7 ', '203.0.113.7'],
  ['203.0.113.7/32', '203.0.113.7'],
  ['203.0.113.7/24', '203.0.113.0/24'],
  ['1.2.3.4/0', '0.0.0.0/0'],
  ['::ffff:203.0.113.7', '203.0.113.7'],
  ['::FFFF:cb00:7100/120', '203.0.113.0/24'],
  ['2001:DB8:1:1ff::2', '2001:db8:1:100::/56'],
  ['2001:db8:0:0::1/128', '2001:db8::1/128'],
  ['2001:db8:ffff::/32', '2001:db8::/32'],
  ['::/0', '::/0'],
])('%j is the range %s', (text, range) => {
  expect([read(text), readIpRange(range, 'ip', 128)]).toEqual([range, range]);
});

test.each([
  ...['', '10', '10.1', '10.0.0', '010.0.0.1', '0x7f.0.0.1', '256.0.0.1', 'localhost', '10.0.0.1:80'],
  ...['10.0.0.0/', '10.0.0.0/33', '10.0.0.0/-1', '10.0.0.0/8/8', '10.0.0.0/8.5', '::/129', 'fe80::1%eth0'],
  ...['10.0.0.1, 10.0.0.2', '10.0.0.*', undefined, null, 167772161, [['10.0.0.1']]],
])('%j is no range', (text) => {
  expect(() => read(text)).toThrow('must be an IP address or a CIDR range');
});

// Few values, so that ranges overlap and addresses fall on their edges.
const part = (...values) => fc.constantFrom(...values);
const FAMILIES = {
  ipv4: [fc.array(part(0, 1, 127, 128, 255), { minLength: 4, maxLength: 4 }).map((it) => it.join('.')), 32],
  ipv6: [
    fc
      .tuple(part('2a00', 'ffff'), fc.array(part('0', '1', 'ff80'), { minLength: 7, maxLength: 7 }))
      .map((it) => it.flat().join(':')),
    128,
  ],
};

test('parses as IPv6 just what Node accepts, to the same groups as ipaddr.js', () => {
  const group = fc.oneof(
    { weight: 12, arbitrary: part('0', '1', 'a9', 'FfF', '0db8', 'ffff') },
    part('', '', '12345', 'g', '@', '`', ' '),
  );
  const side = fc.array(group, { maxLength: 5 }).map((it) => it.join(':'));
  const texts = fc
    .sample(fc.tuple(side, part(':', '::'), side), { seed: 1, numRuns: 5000 })
    .map((it) => it.join(''));
  const groups = new Uint16Array(8);
  const parsed = texts.map((text) => [text, parseIpv6(text, groups) && [...groups]]);

  expect(parsed).toEqual(texts.map((text) => [text, isIPv6(text) && ipaddr.parse(text).parts]));
  expect(texts.filter(isIPv6).length).toBeGreaterThan(500);
});

test.each(['2001:DB8::7', '[2001:db8::7]:443', ' 2001:db8::7 ', '2001:db8::7%eth0', '2001:db8::0.0.0.7'])(
  'finds one IPv6 address that is reported as %j, and not its neighbour',
  (reported) => {
    const ranges = new IpRanges(Math.max);
    ranges.set(read('2001:db8::7/128'), 1);
    expect([reported, reported.replace('7', '8')].map((it) => ranges.find('2001:db8::', it))).toEqual([
      1,
      undefined,
    ]);
  },
);

test('a miss holds neither after a change, nor for another client that reports the same nonsense', () => {
  const ranges = new IpRanges(Math.max);
  ranges.set('2001:db8:1::/48', 1);
  expect(ranges.find('2001:db8:2::', '2001:db8:2::7')).toBeUndefined();
  ranges.set('2001:db8:2::/48', 2);
  expect(ranges.find('2001:db8:2::', '2001:db8:2::7')).toBe(2);
  expect(['2001:db8:3::', '2001:db8:1::'].map((peer) => ranges.find(peer, 'unknown'))).toEqual([
    undefined,
    1,
  ]);
});

test.each(Object.entries(FAMILIES))(
  "finds the best %s range that Node's BlockList does",
  (family, [ip, bits]) => {
    const change = fc.tuple(ip, fc.integer({ min: 0, max: bits }), fc.option(fc.nat(), { nil: undefined }));
    fc.assert(
      fc.property(
        fc.array(change, { maxLength: 30, size: 'max' }),
        fc.array(ip),
        fc.nat(30),
        (added, others, removals) => {
          const changes = [...added, ...added.slice(0, removals).map(([base, length]) => [base, length])];
          const [ranges, kept] = [new IpRanges(Math.max), new Map()];
          for (const [base, length, value] of changes) {
            const list = new BlockList();
            list.addSubnet(base, length, family);
            ranges.set(read(`${base}/${length}`), value);
            kept.set(read(`${base}/${length}`), { list, value });
          }
          for (const client of [...others, ...changes.map(([base]) => base)]) {
            const values = [...kept.values()].flatMap(({ list, value }) =>
              list.check(client, family) ? (value ?? []) : [],
            );
            expect(ranges.find(addressSubject(client, 56), client)).toBe(
              values.length ? Math.max(...values) : undefined,
            );
          }
        },
      ),
      { seed: 1, numRuns: Number(process.env.PROPERTY_RUNS ?? 100) },
    );
  },
);

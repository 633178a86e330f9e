import { expect, test } from '@jest/globals';
import { addressSubject, readAddressList } from '../../lib/caller/address.js';

test.each([
  '203.0.113.7',
  ' 203.0.113.7 ',
  '203.0.113.7:51234',
  '0xcb.0.113.7',
  '203.00.113.7',
  '203.0.113.07',
  '203.0.28935',
  '::ffff:203.0.113.7',
  '::FFFF:CB00:7107',
  '0:0:0:0:0:ffff:cb00:7107',
  '[::ffff:203.0.113.7]:443',
  '::203.0.113.7',
  '::cb00:7107',
  '::ffff:0:203.0.113.7',
  '64:ff9b::203.0.113.7',
  '2002:cb00:7107:1234::1',
  '2001:0:4136:e378:8000:63bf:34ff:8ef8',
])('%j is the IPv4 address 203.0.113.7', (text) => {
  expect(addressSubject(text, 56)).toBe('203.0.113.7');
});

test.each([
  ['2001:db8:1:2ff::1', 56, '2001:db8:1:200::'],
  ['[2001:0DB8:0001:0200:ffff::9]', 56, '2001:db8:1:200::'],
  ['2001:db8:1:300::1', 56, '2001:db8:1:300::'],
  ['2001:db8:1:2ff::1', 64, '2001:db8:1:2ff::'],
  ['2001:db8:1:2ff::1', 128, '2001:db8:1:2ff::1'],
  ['fe80::1%eth0', 128, 'fe80::1'],
  ['::1', 128, '::1'],
])('%j under /%i is %s', (text, prefix, subject) => {
  expect(addressSubject(text, prefix)).toBe(subject);
});

test.each([
  '',
  'unknown',
  '300.1.1.1',
  '1.1.1.256',
  '1.2.3.',
  '.1.2.3',
  '1..2.3',
  '1.2.3.4.5',
  '1.2.3.:',
  '1.2.3.4/24',
  '{a}',
  'x'.repeat(9000),
])('text %# is no address', (text) => {
  expect(addressSubject(text, 56)).toBeUndefined();
});

test.each([
  ['10.200.0.1', true],
  ['::ffff:10.0.0.1', true],
  ['11.0.0.1', false],
  ['192.0.2.9', true],
  ['192.0.2.10', false],
  ['172.16.5.5', true],
  ['2001:db8:0:1::7', true],
  ['2001:db8:0:2::7', false],
  ['junk', false],
])('a list of addresses and ranges has %s: %s', (text, expected) => {
  const has = readAddressList(
    [' 10.0.0.0/8', '192.0.2.9', '::ffff:172.16.0.0/108', '2001:DB8:0:1::/64'],
    'list',
  );
  expect(has(text)).toBe(expected);
});

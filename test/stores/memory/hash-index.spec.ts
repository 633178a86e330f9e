import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { HashIndex, hashOf } from '../../../lib/stores/memory/hash-index.js';

function rowsOf(index, hash) {
  const rows = [];
  for (let row; (row = index.find(hash, rows.length)) >= 0;) rows.push(row);
  return rows.sort((one, other) => one - other);
}

test('an index finds every row of a hash and no other, as it grows and shrinks', () => {
  // Equal hashes, neighbours, and those whose search runs over the end of the slots.
  const hash = fc.oneof(fc.integer({ min: -6, max: 6 }), fc.integer());
  const property = fc.property(
    fc.constantFrom(1, 250_000),
    fc.array(fc.tuple(hash, fc.nat()), { minLength: 1, maxLength: 80, size: 'max' }),
    (expectedRows, drawn) => {
      const index = new HashIndex(expectedRows);
      const hashes = [];
      const check = () =>
        expect(drawn.map(([hash]) => rowsOf(index, hash))).toEqual(
          drawn.map(([hash]) => hashes.flatMap((it, row) => (it === hash ? row : []))),
        );
      for (const [hash] of drawn) index.add(hash, hashes.push(hash) - 1);
      for (const [, pick] of drawn) {
        check();
        const row = pick % hashes.length;
        index.remove(hashes[row], row);
        const last = hashes.pop();
        if (row < hashes.length) index.renumber((hashes[row] = last), hashes.length, row);
      }
      check();
    },
  );
  fc.assert(property, { seed: 7, numRuns: 40 });
});

test.each([
  ['at their end', (n) => `100.64.${n >> 8}.${n & 255}`],
  ['at their start', (n) => `${n}`.padEnd(40, 'x')],
  ['in the high bits of their characters', (n) => String.fromCharCode(n & 0xff00, (n & 255) << 8)],
])('texts that differ only %s are spread over the slots', (_where, textOf) => {
  const slots = new Set(Array.from({ length: 16_384 }, (_, n) => hashOf(textOf(n)) & 0xffff));
  // Chance fills about 14,500.
  expect(slots.size).toBeGreaterThan(13_000);
});

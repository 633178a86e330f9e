const sorted = (values) => values.toSorted((a, b) => a - b);

export function median(values) {
  const middle = (values.length - 1) / 2;
  return (sorted(values)[Math.floor(middle)] + sorted(values)[Math.ceil(middle)]) / 2;
}

export const fixed = (value, digits = 0) =>
  value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits });

/** The median of the rounds, with the lowest and the highest of them, or of `range`. */
export const spread = (values, digits = 0, range = values) =>
  `${fixed(median(values), digits)} (${fixed(Math.min(...range), digits)}–${fixed(Math.max(...range), digits)})`;

/** Each round's figure over the other contender's in the same round, so that a slow spell weighs on both. */
export const ratios = (values, others) => values.map((value, round) => value / others[round]);

export function table(rows) {
  const columns = Object.keys(rows[0]);
  const lines = [columns, columns.map(() => '---'), ...rows.map(Object.values)];
  return lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** A table with a row for each `row` and a column for each `column` of the cells, in the order in which they come. */
export function grid(corner, cells) {
  const distinct = (key) => [...new Set(cells.map((cell) => cell[key]))];
  const textAt = (row, column) => cells.find((it) => it.row === row && it.column === column)?.text ?? '';
  const rowOf = (row) => distinct('column').map((column) => [column, textAt(row, column)]);
  return table(distinct('row').map((row) => ({ [corner]: row, ...Object.fromEntries(rowOf(row)) })));
}

/** Runs each entry once to warm up and then `rounds` times, in an order that turns round. Fills `entry.rounds`. */
export async function alternate(entries, rounds, measure) {
  for (const entry of entries) await measure(entry);
  for (let round = 0; round < rounds; round++) {
    for (const entry of round % 2 ? entries.toReversed() : entries)
      (entry.rounds ??= []).push(await measure(entry));
  }
}

export const column = (entry, name) => entry.rounds.map((round) => round[name]);

// npm run bench [-- --write] [--skip section,section…] [--only word,word…] [--stored] [--verbose] [section…]
// Prints each section's results. With --write, it also puts them and the charts into docs/performance.md.
// README.md has the words of --only. For `overload`, they pick the runs that have all of them.
// With --verbose, `calls` lists calls and bytes by function.
// `overload` saves each run in build/overload, and reports the latest of each. Without --only, it starts afresh.
// With --stored it runs nothing, and with --verbose it shows the server's log and a timeline of each run.
import { fork, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { format, resolveConfig } from 'prettier';
import { SECTIONS } from './sections.js';
import { table } from './support/figures.js';
import { wordsOf } from './support/only.js';

/** `calls` is for tuning, and has no place on the page. */
const PUBLISHED = Object.keys(SECTIONS).filter((name) => name !== 'calls');
const PAGE = new URL('../docs/performance.md', import.meta.url);

const { values, positionals } = parseArgs({
  options: {
    write: { type: 'boolean' },
    skip: { type: 'string' },
    only: { type: 'string' },
    stored: { type: 'boolean' },
    verbose: { type: 'boolean' },
  },
  allowPositionals: true,
});
const skipped = wordsOf(values.skip);
const names = (positionals.length > 0 ? positionals : PUBLISHED).filter((name) => !skipped.includes(name));
const blockOf = (name) => new RegExp(`(?<=<!-- ${name} -->).*?(?=<!-- end -->)`, 's');

const problems = [
  ...(values.stored && positionals.join() !== 'overload'
    ? ['--stored needs the section overload, alone.']
    : []),
  ...[...positionals, ...skipped]
    .filter((name) => !SECTIONS[name])
    .map((name) => `No section '${name}': ${Object.keys(SECTIONS).join(', ')}.`),
  ...names
    .filter((name) => values.write && !blockOf(name).test(readFileSync(PAGE, 'utf8')))
    .map((name) => `docs/performance.md has no <!-- ${name} --> block to write to.`),
  ...['redis-server', 'wrk']
    .filter((name) => spawnSync(name, ['--version']).error)
    .map((name) => `Install ${name} first.`),
];
if (problems.length > 0) {
  console.error(problems.join('\n'));
  process.exit(1);
}

async function publish(name, { text, images = {} }) {
  const page = readFileSync(PAGE, 'utf8').replace(blockOf(name), () => `\n\n${text}\n\n`);
  writeFileSync(PAGE, await format(page, { ...(await resolveConfig(PAGE)), parser: 'markdown' }));
  for (const [file, svg] of Object.entries(images)) writeFileSync(new URL(`images/${file}`, PAGE), svg);
}

/** Each section has its own process, so that a crash or a hang loses only its results, and leaves no server running. */
async function measure(name) {
  const { seconds } = SECTIONS[name];
  // A narrowed run can be longer than the published one, as `setups --only all` is.
  const timeout = seconds && values.only === undefined ? (2 * seconds + 180) * 1000 : undefined;
  const child = fork(new URL('section.js', import.meta.url), [name, JSON.stringify(values)], { timeout });
  let result;
  child.on('message', (message) => (result = message));
  await once(child, 'close');
  if (result === undefined) return child.killed ? 'timed out' : 'failed';
  console.log(result.text);
  if (values.write) await publish(name, result);
  return result.isDisturbed ? 'disturbed' : 'done';
}

const rows = [];
for (const name of names) {
  console.log(`\n## ${name}\n`);
  const startedAt = performance.now();
  const outcome = await measure(name);
  rows.push({ Section: name, Outcome: outcome, Seconds: Math.round((performance.now() - startedAt) / 1000) });
}
if (rows.length > 1) console.log(`\n## Summary\n\n${table(rows)}`);

const toRepeat = rows.filter(({ Outcome }) => Outcome !== 'done');
for (const { Section, Outcome } of toRepeat) console.error(`Run '${Section}' again: ${Outcome}.`);
process.exitCode = toRepeat.length > 0 ? 1 : 0;

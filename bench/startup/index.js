// What the package adds to the startup of an app. Each figure comes from a fresh process.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { setupOf } from '../setups/catalog.js';
import { startServer } from '../setups/server.js';
import { alternate, column, fixed, median } from '../support/figures.js';
import { ADAPTERS, checkWords, chosen, wordsOf } from '../support/only.js';

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const IMPORT = fileURLToPath(new URL('import.js', import.meta.url));

const msOf = (values) => `${fixed(median(values))} ms`;

async function timeImports() {
  const entries = [{ loader: 'import' }, { loader: 'require' }];
  await alternate(entries, ROUNDS, async ({ loader }) => {
    const { stdout } = await promisify(execFile)(process.execPath, [IMPORT, loader]);
    return JSON.parse(stdout);
  });
  const [esm, commonJs] = entries.map((entry) => msOf(column(entry, 'ms')));
  return `Importing the package takes ${esm} as ESM, and ${commonJs} as CommonJS.`;
}

async function timeApp(adapter) {
  const setup = setupOf('large');
  const entries = [{ hasLimiter: false }, { hasLimiter: true }];
  await alternate(entries, ROUNDS, async ({ hasLimiter }) => {
    const server = await startServer(setup, { adapter, hasLimiter });
    await server.stop();
    return server.startup;
  });
  const [without, limited] = entries.map((entry) => column(entry, 'ms'));
  const added = msOf(limited.map((ms, round) => ms - without[round]));
  return `On ${adapter}, 201 policies add ${added} to the ${msOf(without)} that 2,000 routes take to start.`;
}

export async function startup(_redis, { only }) {
  const words = wordsOf(only);
  const steps = ['import', ...ADAPTERS];
  checkWords(words, steps);
  const sentences = [];
  for (const step of chosen(words, steps, ['import', 'Fastify']))
    sentences.push(await (step === 'import' ? timeImports() : timeApp(step)));
  return { text: sentences.join('\n') };
}

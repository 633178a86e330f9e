import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from '@jest/globals';
import { codeBlocks, ROOT } from '../../support/docs.js';

export const PAGE = 'docs/recipes.md';

const made = [];
afterAll(() => made.forEach((dir) => rmSync(dir, { recursive: true, force: true })));

/** A new folder in `parent`/build, which lasts as long as the suite. */
export function buildDir(parent = join(ROOT, 'test/recipes')) {
  mkdirSync(join(parent, 'build'), { recursive: true });
  made.push(mkdtempSync(join(parent, 'build/recipe-')));
  return made.at(-1);
}

/**
 * The block of the page that starts with `// <name>`. Each edit is `[text, replacement]`: it points the code at a
 * server of the test, or takes a line out to show the fault that the line prevents.
 */
export function recipe(name, ...edits) {
  const block = codeBlocks(PAGE, name.split('.').at(-1)).find((code) => code.startsWith(`// ${name}\n`));
  if (block === undefined) throw new Error(`${PAGE} has no block ${name}.`);
  return edits.reduce((code, [text, replacement]) => {
    if (!code.includes(text)) throw new Error(`The block ${name} does not contain ${text}`);
    return code.replace(text, replacement);
  }, block);
}

/** Imports a block from a file that finds the packages of this folder. */
export function importRecipe(name, ...edits) {
  const file = join(buildDir(), name);
  writeFileSync(file, recipe(name, ...edits));
  return import(file);
}

import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import ts from 'typescript';
import { readPage, ROOT } from '../support/docs.js';

// The snapshot lists the public names, so that a change to them shows in review.
test('each entry point exports the listed names', () => {
  const entries = Object.keys(JSON.parse(readPage('package.json')).exports).filter(
    (entry) => !entry.endsWith('.json'),
  );
  const fileOf = (entry) => join(ROOT, 'lib', entry, 'index.ts');
  const program = ts.createProgram(entries.map(fileOf), { noResolve: true, noLib: true, types: [] });
  const checker = program.getTypeChecker();
  const namesOf = (entry) =>
    checker
      .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(fileOf(entry))))
      .map(({ name }) => name);
  expect(Object.fromEntries(entries.map((entry) => [entry, namesOf(entry).sort()]))).toMatchSnapshot();
});

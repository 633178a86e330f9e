// What npm makes of the package's manifest beside an app's other packages. It only resolves: nothing is installed or run.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, jest, test } from '@jest/globals';
import { run } from '../support/child.js';
import { readPage } from '../support/docs.js';

jest.setTimeout(600_000);

const temp = mkdtempSync(join(tmpdir(), 'rate-limit-peers-'));
let tarball;

beforeAll(async () => {
  const manifest = { ...JSON.parse(readPage('package.json')), scripts: {} };
  writeFileSync(join(temp, 'package.json'), JSON.stringify(manifest));
  tarball = join(temp, (await run(temp, 'npm', 'pack', '--silent')).trim());
});
afterAll(() => rmSync(temp, { recursive: true, force: true }));

/** Adds the package to an app that has `packages`. Returns a function that lists the versions of a package there. */
async function addTo(packages) {
  const app = mkdtempSync(join(temp, 'app-'));
  writeFileSync(join(app, 'package.json'), '{}');
  const add = (...specs) =>
    run(app, 'npm', 'install', '--package-lock-only', '--ignore-scripts', '--prefer-offline', '-E', ...specs);
  await add(...packages);
  await add(tarball);
  const locked = Object.entries(JSON.parse(readFileSync(join(app, 'package-lock.json'), 'utf8')).packages);
  return (name) =>
    locked.filter(([path]) => path.endsWith(`node_modules/${name}`)).map(([, it]) => it.version);
}

const NEST_11 = ['@nestjs/common@11', '@nestjs/core@11'];

test.each([
  ['its own dependency', NEST_11],
  ['a dependency of @vendure/core 3.7', ['@vendure/core@3.7']],
  ['a peer of another package', ['@nestjs/platform-express@11']],
])("it installs beside the app's Nest 11, and brings no other, when that is %s", async (_how, packages) => {
  const versionsOf = await addTo(packages);
  for (const name of ['@nestjs/common', '@nestjs/core'])
    expect(versionsOf(name)).toEqual([expect.stringMatching(/^11\./)]);
  expect(versionsOf('@nestjs/swagger')).toEqual([]);
});

test('it installs beside the first @opentelemetry/api that has metrics', async () => {
  const versionsOf = await addTo([...NEST_11, '@opentelemetry/api@1.3.0']);
  expect(versionsOf('@opentelemetry/api')).toEqual(['1.3.0']);
});

test('npm refuses it beside rxjs 7.1, on which it could not load', async () => {
  await expect(addTo([...NEST_11, 'rxjs@7.1.0'])).rejects.toThrow(/ERESOLVE.*peer rxjs@"\^7\.2\.0"/s);
});

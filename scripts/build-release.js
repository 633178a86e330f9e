// Builds the last release from this repository's history, for the tests and benchmarks that run it beside this code.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const COMMIT = '4da2b69';
const FOLDER = 'build/release-0.2.0';
const FILES = ['lib', 'package.json', 'tsconfig.json', 'tsconfig.build.json'];

if (!existsSync(`${FOLDER}/built`)) {
  mkdirSync(FOLDER, { recursive: true });
  const input = execFileSync('git', ['archive', COMMIT, ...FILES], { maxBuffer: Infinity });
  execFileSync('tar', ['-x', '-C', FOLDER], { input });
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  execFileSync(process.execPath, [tsc, '--project', `${FOLDER}/tsconfig.build.json`, '--noCheck'], {
    stdio: 'inherit',
  });
  writeFileSync(`${FOLDER}/built`, COMMIT);
}

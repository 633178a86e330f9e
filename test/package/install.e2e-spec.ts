import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { run } from '../support/child.js';
import { codeBlocks, ROOT } from '../support/docs.js';

const SLOW_MS = 600_000;
const temp = mkdtempSync(join(tmpdir(), 'rate-limit-package-'));
const checkout = join(temp, 'checkout');
const tarball = join(temp, 'package.tgz');
const bin = (name) => join(ROOT, 'node_modules/.bin', name);

// Packing rebuilds dist/, which other tests are running from, so it is done in a copy.
beforeAll(async () => {
  const files = (await run(ROOT, 'git', 'ls-files', '--cached', '--others', '--exclude-standard'))
    .trim()
    .split('\n');
  for (const file of files) if (existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(checkout, file));
  await run(checkout, 'git', 'init');
  await run(checkout, 'git', 'add', '.');
  await run(
    checkout,
    'git',
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@example.com',
    'commit',
    '-qm',
    'Copy',
  );
  symlinkSync(join(ROOT, 'node_modules'), join(checkout, 'node_modules'));
  const packed = (await run(checkout, 'npm', 'pack', '--silent')).trim().split('\n').at(-1);
  cpSync(join(checkout, packed), tarball);
}, SLOW_MS);

afterAll(() => rmSync(temp, { recursive: true, force: true }), SLOW_MS);

test(
  'publint and are-the-types-wrong find nothing',
  async () => {
    expect(await run(temp, bin('publint'), 'run', '--strict', tarball)).toContain('All good');
    expect(await run(temp, bin('attw'), tarball)).toContain('No problems found');
  },
  SLOW_MS,
);

test.each([
  // Without require() of ES modules, as in a Jest suite.
  ['commonjs', 11, 'the tarball', tarball, ['--no-experimental-require-module']],
  ['module', 12, 'the tarball', tarball, []],
  ['commonjs', 12, 'a git URL', `git+file://${checkout}`, []],
])(
  "a %s app on Nest %i installs it from %s, and the README's code gets its 429",
  async (type, nest, _from, source, nodeFlags) => {
    const app = join(temp, `${type}-${nest}`);
    mkdirSync(app);
    const compilerOptions = {
      module: 'nodenext',
      target: 'es2023',
      strict: true,
      types: ['node'],
      skipLibCheck: true,
    };
    const decorators = { experimentalDecorators: true, emitDecoratorMetadata: true };
    writeFileSync(join(app, 'package.json'), JSON.stringify({ type }));
    writeFileSync(
      join(app, 'tsconfig.json'),
      JSON.stringify({ compilerOptions: { ...compilerOptions, ...decorators } }),
    );
    writeFileSync(join(app, 'app.module.ts'), codeBlocks('README.md')[0]);
    cpSync(join(ROOT, 'test/package/consumer/main.ts'), join(app, 'main.ts'));

    const nestPackages = ['common', 'core', 'platform-express', 'platform-fastify'].map(
      (name) => `@nestjs/${name}@${nest}`,
    );
    await run(
      app,
      'npm',
      'install',
      '--prefer-offline',
      ...nestPackages,
      'reflect-metadata',
      'rxjs',
      '@types/node@20',
      source,
    );
    await run(app, bin('tsc'));
    const results = JSON.parse(await run(app, process.execPath, ...nodeFlags, 'main.js'));

    expect(results).toHaveLength(2);
    for (const { readme, guarded } of results) {
      expect(readme.map(({ status }) => status)).toEqual([...Array(10).fill(201), 429]);
      expect(JSON.parse(readme[10].body)).toEqual(JSON.parse(codeBlocks('README.md', 'json')[0]));
      expect(guarded.map(({ status, scope }) => scope ?? status)).toEqual([
        403,
        200,
        'token',
        404,
        'ip',
        'ip',
        400,
        'ip',
      ]);
    }
  },
  SLOW_MS,
);

describe('on Nest 10, installed by force', () => {
  let message;

  beforeAll(async () => {
    const app = join(temp, 'nest-10');
    mkdirSync(app);
    writeFileSync(join(app, 'package.json'), JSON.stringify({ type: 'module' }));
    cpSync(join(ROOT, 'test/package/consumer/start.js'), join(app, 'start.js'));
    const nestPackages = ['common', 'core', 'platform-express'].map((name) => `@nestjs/${name}@10`);
    const flags = ['--force', '--ignore-scripts', '--prefer-offline'];
    await run(app, 'npm', 'install', ...flags, ...nestPackages, 'reflect-metadata', 'rxjs', tarball);
    message = JSON.parse(await run(app, process.execPath, 'start.js'));
  }, SLOW_MS);

  test('the start stops', () => {
    expect(message).toEqual(expect.any(String));
  });

  test('the error names the versions that work', () => {
    for (const word of [/Nest/, /11/, /12/]) expect(message).toMatch(word);
  });
});

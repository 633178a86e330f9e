import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { codeBlocks, PAGES, readPage, ROOT } from '../support/docs.js';

test('every TypeScript block of the docs compiles by itself', () => {
  const dir = join(ROOT, 'build/doc-blocks');
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  const files = PAGES.flatMap((page) =>
    codeBlocks(page).map((code, index) => {
      const file = `${page.replace(/\W/g, '-')}-${index + 1}.ts`;
      writeFileSync(join(dir, file), code);
      return file;
    }),
  );
  writeFileSync(
    join(dir, 'tsconfig.json'),
    JSON.stringify({ extends: '../../tsconfig.json', include: files }),
  );
  const { stdout, status } = spawnSync('npx', ['tsc', '--project', dir], { cwd: ROOT, encoding: 'utf8' });
  expect([stdout, status]).toEqual(['', 0]);
}, 120_000);

const anchorsOf = (page) =>
  [...readPage(page).matchAll(/^#+ (.+)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test.each(PAGES)('the links of %s lead somewhere', (page) => {
  const broken = [...readPage(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(
    ([, path, anchor]) => {
      const target = path === '' ? page : join(dirname(page), path);
      return !existsSync(join(ROOT, target)) || (anchor !== '' && !anchorsOf(target).includes(anchor));
    },
  );
  expect(broken.map(([link]) => link)).toEqual([]);
});

test("the README's table lists every page of the docs", () => {
  const [, table] = readPage('README.md').split('\n## Documentation\n');
  expect(PAGES.filter((page) => page.startsWith('docs/') && !table.includes(`](${page})`))).toEqual([]);
});

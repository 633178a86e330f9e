import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import ts from 'typescript';
import { createRateLimitedFetch } from '../../lib/client/index.js';
import { CodedError } from '../../lib/core/codes.js';
import { messageOf } from '../../lib/core/log.js';
import { configError } from '../../lib/core/validation.js';
import { RateLimitConfigError, RateLimitWaitError, StoreUnavailableError } from '../../lib/index.js';
import { PAGES, readPage, ROOT } from '../support/docs.js';

const codesIn = (text) => text.match(/\bRL_[A-Z][A-Z_]*/g) ?? [];

/** Only strings are read, so a comment cannot keep an entry alive. */
function codesOfFile(file) {
  const found = [];
  const visit = (node) => {
    if (ts.isStringLiteralLike(node) || ts.isTemplateLiteralToken(node)) found.push(...codesIn(node.text));
    ts.forEachChild(node, visit);
  };
  const text = readFileSync(join(ROOT, 'lib', file), 'utf8');
  if (text.includes('RL_')) visit(ts.createSourceFile(file, text, ts.ScriptTarget.Latest));
  return found;
}

const inSource = new Set(
  readdirSync(join(ROOT, 'lib'), { recursive: true })
    .filter((file) => /\.(c?ts|js)$/.test(file) && !file.includes('.generated.'))
    .flatMap(codesOfFile),
);
const entries = [...readPage('docs/troubleshooting.md').matchAll(/^### (.+)\n([^#]*(?:(?<!\n)#[^#]*)*)/gm)];
const onPage = entries.map(([, code]) => code);

test('each code in the source has one entry on the troubleshooting page, and each entry is of such a code', () => {
  expect(onPage.toSorted()).toEqual([...inSource].sort());
});

test('each entry gives a cause and then a fix', () => {
  const incomplete = entries.filter(([, , text]) => !/\w.*\*\*Fix:\*\*\s+\S/s.test(text));
  expect(incomplete.map(([, code]) => code)).toEqual([]);
});

test('the other pages name only codes that exist', () => {
  expect(PAGES.flatMap((page) => codesIn(readPage(page))).filter((code) => !inSource.has(code))).toEqual([]);
});

function thrownBy(act) {
  try {
    act();
  } catch (error) {
    return error;
  }
}

test.each([
  ['RL_INVALID_OPTION', new RateLimitConfigError('cause')],
  ['RL_UNKNOWN_POLICY', configError('RL_UNKNOWN_POLICY', 'cause')],
  ['RL_MEMORY_STORE_FULL', new CodedError('RL_MEMORY_STORE_FULL', 'cause')],
  ['RL_STORE_UNAVAILABLE', new StoreUnavailableError('cause')],
  ['RL_COST_EXCEEDS_LIMIT', new RateLimitWaitError('never-fits', 'cause')],
  ['RL_WAIT_TIMEOUT', new RateLimitWaitError('max-wait', 'cause')],
  ['RL_WAIT_QUEUE_FULL', new RateLimitWaitError('queue-full', 'cause')],
  ['RL_APP_CLOSING', new RateLimitWaitError('closed', 'cause')],
  ['RL_INVALID_OPTION', thrownBy(() => createRateLimitedFetch({ cause: 1 }))],
])('an error has %s as its code and at the start of its message, but not when quoted', (code, error) => {
  expect(error.code).toBe(code);
  expect(error.message).toMatch(new RegExp(`^${code}: .*cause`));
  expect(codesIn(messageOf(error))).toEqual([]);
});

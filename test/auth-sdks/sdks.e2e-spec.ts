import { expect, test } from '@jest/globals';
import { runScript } from '../support/child.js';
import { readPage } from '../support/docs.js';

const { devDependencies } = JSON.parse(readPage('test/auth-sdks/package.json'));
// That one is only a peer of @nestjs-cognito/auth.
const SDKS = Object.keys(devDependencies).filter((name) => !name.startsWith('@aws-sdk/'));

/** The SDKs that serve no visitor, and their answer to one. */
const TURNED_AWAY = { '@nestjs-cognito/auth': 401, '@kinde-oss/kinde-node-express': 302 };

test.concurrent.each(SDKS)(
  'behind %s, a user has one budget over all logins, and a visitor has none',
  async (name) => {
    const env = { CLERK_TELEMETRY_DISABLED: '1' };
    expect(await runScript(new URL('app.js', import.meta.url), name, [], env)).toEqual({
      statuses: [200, 200, 429, 200],
      remaining: 1,
      visitor: { status: TURNED_AWAY[name] ?? 200, limit: null },
      logs: [],
    });
  },
  90_000,
);

test('the docs list each of them as supported', () => {
  const [listed] = /^Supported with no setup:.*?(?=^Untested:)/ms.exec(readPage('docs/callers.md'));
  expect(SDKS.filter((name) => !listed.includes(name))).toEqual([]);
});

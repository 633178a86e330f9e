import { beforeEach, expect } from '@jest/globals';

/** The warnings, errors and limiter lines of all apps of the present test: Nest has one logger for a process. */
export const logs = [];
beforeEach(() => void logs.splice(0));

export const logger = {
  log: (message, context) =>
    context === 'RateLimit' && !message.startsWith('Refused ') && logs.push(`log: ${message}`),
  warn: (message) => logs.push(`warn: ${message}`),
  error: (message) => logs.push(`error: ${message}`),
};

/** Each of the apps has logged one line for the failure and one for the recovery, and nothing else. */
export function expectOneOutageLogged(apps, cause = /./) {
  expect(logs.toSorted()).toEqual([
    ...apps.map(() =>
      expect.stringMatching(/^error: RL_STORE_UNAVAILABLE: The rate-limit store is failing \(.+\)/),
    ),
    ...apps.map(() => expect.stringMatching(/^log: The rate-limit store is back after \d+ ms/)),
  ]);
  for (const line of logs) if (line.startsWith('error')) expect(line).toMatch(cause);
}

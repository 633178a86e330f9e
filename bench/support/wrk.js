import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { track } from './processes.js';

export const CONNECTIONS = 64;
const SCRIPT = fileURLToPath(new URL('wrk.lua', import.meta.url));

function serialize(host, { method = 'GET', path, headers, body = '' }) {
  const length = body === '' ? {} : { 'Content-Length': Buffer.byteLength(body) };
  const lines = Object.entries({ Host: host, ...headers, ...length }).map((header) => header.join(': '));
  return `${method} ${path} HTTP/1.1\r\n${lines.join('\r\n')}\r\n\r\n${body}`;
}

/** Sends one request, of the form that `wrkLoad` takes. */
export const send = (url, { path, ...request }) => fetch(`${url}${path}`, request);

/**
 * Load from wrk, which goes round the callers. `requestOf(n)` is caller n's `{ method, path, headers, body }`, and every
 * response must have `status`. Returns the function that runs it for `seconds`, or until `until()` resolves.
 */
export function wrkLoad({ url, callers, requestOf, status }) {
  const { host } = new URL(url);
  const input = Buffer.from(
    Array.from({ length: callers }, (_, n) => `${serialize(host, requestOf(n))}\0`).join(''),
  );
  let sent = 0;

  return async ({ seconds: maxSeconds, until }) => {
    const options = ['-t1', `-c${CONNECTIONS}`, `-d${maxSeconds}s`, '--timeout', '30s', '-s', SCRIPT];
    const run = promisify(execFile)('wrk', [...options, url, '--', `${sent % callers}`]);
    track(run.child);
    run.child.stdin.end(input);
    let result;
    if (until) {
      const ended = run.then(() => assert.fail(`The load on ${url} was not over within ${maxSeconds} s.`));
      try {
        result = await Promise.race([once(run.child.stdout, 'data').then(until), ended]);
      } finally {
        run.child.kill('SIGINT');
      }
    }
    const { stdout } = await run;
    const { requests, seconds, p99Ms, errors, statuses } = JSON.parse(stdout.trim().split('\n').at(-1));
    assert.deepEqual({ errors, statuses }, { errors: {}, statuses: { [status]: requests } });
    sent += requests;
    return { requests, rate: requests / seconds, p99Ms, result };
  };
}

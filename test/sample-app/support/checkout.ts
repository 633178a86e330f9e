import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, afterEach, beforeAll } from '@jest/globals';

/** Long enough to compile the sample app on a busy machine. */
export const BUILD_MS = 240_000;

/**
 * A copy of the checkout, so that no other test sees a half-written `build/`. The result runs an npm script
 * there, with no environment but `env` and the path, until the script or the test ends.
 */
export function useCheckout() {
  const started = [];
  let cwd;

  beforeAll(() => {
    cwd = mkdtempSync(join(tmpdir(), 'rate-limit-sample-'));
    for (const name of ['package.json', 'tsconfig.json', 'sample-app', 'scripts', 'dist']) {
      cpSync(name, join(cwd, name), { recursive: true });
    }
    symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  });
  afterEach(() => Promise.all(started.splice(0).map((run) => run.stop())));
  afterAll(() => rmSync(cwd, { recursive: true, force: true }));

  return (args, env = {}) => {
    const { PATH, HOME } = process.env;
    // In a process group of its own, because npm starts a shell that starts the app.
    const child = spawn('npm', args, {
      cwd,
      detached: true,
      env: { PATH, HOME, npm_config_update_notifier: 'false', ...env },
    });
    const run = {
      output: '',
      exitCode: undefined,
      /** Settles once every process that holds the output has ended. */
      ended: once(child, 'close').then(([code]) => (run.exitCode = code)),
      stop() {
        if (run.exitCode === undefined) process.kill(-child.pid, 'SIGTERM');
        return run.ended;
      },
    };
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (run.output += chunk));
    started.push(run);
    return run;
  };
}

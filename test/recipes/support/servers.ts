import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { onTestEnd } from '../../faults/support/cleanup.js';
import { until } from '../../support/http.js';
import { configureNginx } from '../../support/nginx.js';
import { freePort } from '../../support/ports.js';
import { buildDir } from './page.js';

const isListening = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1', () => (socket.destroy(), resolve(true)));
    socket.on('error', () => resolve(false));
  });

/** Runs a program until the test ends, and waits until it listens on `port`. */
export async function startServer(port, command, args, options) {
  const child = spawn(command, args, { stdio: ['ignore', 'ignore', 'inherit'], ...options });
  await once(child, 'spawn');
  const exited = once(child, 'exit');
  onTestEnd(() => (child.kill('SIGKILL'), exited));
  await until(() => {
    if (child.exitCode !== null) throw new Error(`${command} ended with ${child.exitCode}.`);
    return isListening(port);
  }, 90_000);
}

/** An nginx that sends requests to the `ports` in turn, and appends the client IP. Returns its own port. */
export async function startNginx(...ports) {
  const port = await freePort();
  const args = configureNginx(
    buildDir(),
    `upstream app { ${ports.map((it) => `server 127.0.0.1:${it};`).join(' ')} }
     server {
       listen 127.0.0.1:${port};
       location / { proxy_pass http://app; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
     }`,
  );
  await startServer(port, 'nginx', args);
  return port;
}

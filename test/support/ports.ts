import { createServer } from 'node:net';

// Below the range from which the kernel picks, so that no outgoing connection takes a port before its
// server has bound it. Each Jest worker goes round a block of its own.
const BLOCK = 500;
const first = 10_000 + (Number(process.env.JEST_WORKER_ID ?? 0) % 40) * BLOCK;
let turn = process.pid;

const isFree = (port) =>
  new Promise((resolve) => {
    const server = createServer().on('error', () => resolve(false));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
  });

/** A loopback port that nothing listens on. */
export async function freePort() {
  for (let tries = 0; tries < BLOCK; tries++) {
    const port = first + (turn++ % BLOCK);
    if (await isFree(port)) return port;
  }
  throw new Error(`No free port from ${first} on.`);
}

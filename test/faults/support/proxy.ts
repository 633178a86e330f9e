import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { onTestEnd } from './cleanup.js';

/**
 * A loopback TCP proxy in front of `redis`, whose `mode` is one of:
 *
 *   open        passes everything
 *   black-hole  swallows everything; a connection that has met it stays dead for good
 *   cut-reply   passes a request, and closes the connection in place of its reply
 *   hold-reply  keeps replies back until `release()`
 */
export async function startProxy(redis) {
  const sockets = new Set();
  const held = [];
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: redis.port, host: '127.0.0.1', noDelay: true });
    let dead = false;
    const swallows = () => (dead ||= proxy.mode === 'black-hole');
    client.on('data', (request) => swallows() || upstream.write(request));
    upstream.on('data', (reply) => {
      if (proxy.mode === 'cut-reply') client.destroy();
      else if (proxy.mode === 'hold-reply') held.push(() => client.write(reply));
      else if (!swallows()) client.write(reply);
    });
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on('error', () => {}).on('close', () => [client, upstream].forEach((end) => end.destroy()));
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestEnd(() => {
    server.close();
    sockets.forEach((socket) => socket.destroy());
  });

  const { port } = server.address();
  const proxy = {
    port,
    url: `redis://127.0.0.1:${port}`,
    mode: 'open',
    release() {
      proxy.mode = 'open';
      held.splice(0).forEach((write) => write());
    },
  };
  return proxy;
}

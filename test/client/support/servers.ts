import { afterEach } from '@jest/globals';
import { once } from 'node:events';
import { createServer } from 'node:http';

const servers = [];

afterEach(() => {
  for (const server of servers.splice(0)) server.close().closeAllConnections();
});

/** Serves on loopback until the test ends, and resolves to the origin. */
export async function listen(listener, port = 0) {
  const server = createServer(listener).listen(port, '127.0.0.1');
  servers.push(server);
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * A server that gives the replies in turn and then repeats the last, and records what arrives in `seen`.
 * A reply is `[status, headers, body]`, or a function of `(arrival, response)` that returns one or answers itself.
 */
export async function serve(...replies) {
  const seen = [];
  const url = await listen(async (request, response) => {
    const { method, url: path, headers } = request;
    const arrival = { method, path, headers, at: performance.now() };
    const next = replies[Math.min(seen.push(arrival), replies.length) - 1];
    arrival.body = Buffer.concat(await request.toArray());

    const reply = typeof next === 'function' ? await next(arrival, response) : next;
    if (!Array.isArray(reply)) return;
    const [status, replyHeaders, body] = reply;
    response.writeHead(status, replyHeaders).end(typeof body === 'object' ? JSON.stringify(body) : body);
  });
  return { url, seen };
}

export const OK = [200, {}, 'ok'];
export const RETRY_NOW = [429, { 'retry-after': '0' }, 'later'];
export const hang = () => undefined;
export const hangUp = (_arrival, response) => response.destroy();

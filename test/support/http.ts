import { request } from 'node:http';

/**
 * One request on a connection of its own, with the path sent exactly as given. `from` is a loopback
 * address to send from, `token` a bearer value, and an object as `body` goes as JSON.
 */
export function send(port, path, { method = 'GET', headers = {}, body, from, token, signal } = {}) {
  const payload = typeof body === 'object' ? JSON.stringify(body) : body;
  const allHeaders = {
    ...(payload !== undefined && { 'content-type': 'application/json' }),
    ...(token !== undefined && { authorization: `Bearer ${token}` }),
    ...headers,
  };
  return new Promise((resolve, reject) => {
    const options = { host: '127.0.0.1', port, path, method, localAddress: from, agent: false, signal };
    request({ ...options, headers: allHeaders }, (response) => {
      let text = '';
      response.setEncoding('utf8').on('data', (chunk) => (text += chunk));
      response.on('error', reject).on('end', () => {
        const isJson = text !== '' && /json/.test(response.headers['content-type'] ?? '');
        resolve({
          status: response.statusCode,
          headers: response.headers,
          body: isJson ? JSON.parse(text) : text,
        });
      });
    })
      .on('error', reject)
      .end(payload);
  });
}

/** Runs `call` that many times, one after the other, and returns the results. */
export async function repeat(count, call) {
  const results = [];
  for (let index = 0; index < count; index++) results.push(await call(index));
  return results;
}

export const statuses = async (count, call) => (await repeat(count, call)).map(({ status }) => status);

/** Polls until `check` returns something true, and returns that. */
export async function until(check, timeoutMs = 10_000) {
  for (const deadline = Date.now() + timeoutMs; ; await new Promise((resolve) => setTimeout(resolve, 10))) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`Still false after ${timeoutMs} ms: ${check}`);
  }
}

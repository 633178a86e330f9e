import { CLIENTS, USERS } from '../../../sample-app/auth/accounts.js';
import { repeat, send } from '../../support/http.js';

/** A busy machine must not be taken for a failing Redis. */
export const PATIENT = { REDIS_TIMEOUT_MS: '10000' };

export const BACKOFFICE_KEY = { 'x-backoffice-key': 'demo-backoffice-key' };

/** The calls that tests make to a sample app on `port`. */
export function callerOf(port) {
  const post = (path, init) => send(port, path, { method: 'POST', ...init });
  return {
    get: (path, init) => send(port, path, init),
    post,
    login: (init) => post('/v1/auth/login', { body: USERS[0], ...init }),
    /** From an address of its own, so that it spends nothing that a test looks at. */
    async tokenOf(id) {
      const body = CLIENTS.find(({ clientId }) => clientId === id);
      return (await post('/v1/auth/token', { body, from: '127.0.0.250' })).body.accessToken;
    },
    customer: (token, from) => send(port, '/v1/customers/1', { token, from }),
    backoffice: (action, body, method = 'POST') =>
      send(port, `/v1/internal/backoffice/${action}`, { method, body, headers: BACKOFFICE_KEY }),
  };
}

/** Makes `count` calls in turn, and tells how many got each status. */
export async function tally(count, call) {
  const counts = {};
  for (const { status } of await repeat(count, call)) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}

/** The headers of a response that any contract might send. */
export const limitHeaders = ({ headers }) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit|retry-after/.test(name)));

export const xRateLimit = (limit, remaining) => ({
  'x-ratelimit-limit': `${limit}`,
  'x-ratelimit-remaining': `${remaining}`,
});

/** One of two addresses, in turn. */
export const eitherAddress = (index) => `127.0.0.${2 + (index % 2)}`;

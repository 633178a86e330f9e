// An identity provider on a loopback port. Its key is made afresh, and it answers what the SDKs ask of their services.
import { generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const keys = generateKeyPairSync('rsa', { modulusLength: 2048 });
export const publicPem = keys.publicKey.export({ type: 'spki', format: 'pem' });
export const privatePem = keys.privateKey.export({ type: 'pkcs8', format: 'pem' });
export const jwks = {
  keys: [{ ...keys.publicKey.export({ format: 'jwk' }), kid: 'd-1', alg: 'RS256', use: 'sig' }],
};

const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');

/** A token that differs from every other, as after a new login. */
export function tokenOf(sub, claims, header) {
  const iat = Math.floor(Date.now() / 1000) - 10;
  const payload = { iss: url, aud: 'api', sub, iat, nbf: iat, exp: iat + 600, jti: randomUUID(), ...claims };
  const text = `${encode({ alg: 'RS256', typ: 'JWT', kid: 'd-1', ...header })}.${encode(payload)}`;
  const signature = header?.alg === 'none' ? '' : sign('sha256', Buffer.from(text), keys.privateKey);
  return `${text}.${signature.toString('base64url')}`;
}

async function answer(request) {
  if (request.url.includes('jwks')) return jwks;
  if (request.url.endsWith('/apiversion')) return { versions: ['5.4'] };
  if (request.url.endsWith('accounts:lookup'))
    return { users: [{ localId: (await json(request)).localId[0] }] };
  if (request.url.endsWith('/auth/v1/user')) {
    const { sub } = JSON.parse(Buffer.from(request.headers.authorization.split('.')[1], 'base64url'));
    return { id: sub, aud: 'authenticated' };
  }
  return { issuer: url, jwks_uri: `${url}/jwks`, id_token_signing_alg_values_supported: ['RS256'] };
}

const server = createServer(async (request, response) =>
  response.setHeader('content-type', 'application/json').end(JSON.stringify(await answer(request))),
).listen(0, '127.0.0.1');
await once(server, 'listening');

export const { port } = server.address();
export const url = `http://127.0.0.1:${port}`;

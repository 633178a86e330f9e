import { createECDH, createHash, createPrivateKey, createPublicKey, type JsonWebKey } from 'node:crypto';

export interface SigningKey {
  readonly privatePem: string;
  readonly publicPem: string;
  /** The public key as a JWKS lists it. */
  readonly jwk: JsonWebKey & { kid: string };
}

/** A P-256 key that depends on the seed alone, so that processes with one seed accept each other's tokens. */
export function deriveSigningKey(seed: string): SigningKey {
  const scalar = createHash('sha256').update(seed).digest();
  const curve = createECDH('prime256v1');
  curve.setPrivateKey(scalar);
  const point = curve.getPublicKey();
  // These members in this order are what RFC 7638 hashes for a key's thumbprint.
  const members = {
    crv: 'P-256',
    kty: 'EC',
    x: point.toString('base64url', 1, 33),
    y: point.toString('base64url', 33),
  };
  const kid = createHash('sha256').update(JSON.stringify(members)).digest('base64url');
  const key = createPrivateKey({ format: 'jwk', key: { ...members, d: scalar.toString('base64url') } });
  return {
    privatePem: key.export({ format: 'pem', type: 'pkcs8' }).toString(),
    publicPem: createPublicKey(key).export({ format: 'pem', type: 'spki' }).toString(),
    jwk: { ...members, kid, alg: 'ES256', use: 'sig' },
  };
}

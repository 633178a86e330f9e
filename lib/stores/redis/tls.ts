import { isIP } from 'node:net';
import { checkServerIdentity, type ConnectionOptions } from 'node:tls';
import type { RedisOptions } from 'ioredis';

/**
 * The options for the nodes of a Cluster that the app knows by these names. A hosted Cluster may announce its nodes by
 * IP address, and have one certificate for its name. So such a node may prove either.
 */
export function withClusterTls(options: RedisOptions, names: readonly string[]): RedisOptions {
  // A string names one of ioredis's own profiles.
  if (!options.tls || typeof options.tls === 'string') return options;
  const check: ConnectionOptions['checkServerIdentity'] = (host, certificate) => {
    const error = checkServerIdentity(host, certificate);
    const isNamed = (name: string): boolean => checkServerIdentity(name, certificate) === undefined;
    return error !== undefined && isIP(host) !== 0 && names.some(isNamed) ? undefined : error;
  };
  return { ...options, tls: { checkServerIdentity: check, ...options.tls } };
}

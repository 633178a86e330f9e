import type { Cluster, Redis } from 'ioredis';
import { WRITE_SWITCH } from './scripts.generated.js';

/** A value that is not ours counts as absent. */
export async function readSwitches(client: Redis | Cluster, key: string): Promise<Record<string, string>> {
  const [text] = await client.mget(key);
  try {
    const found = JSON.parse(text ?? '{}') as object;
    if (typeof found !== 'object' || Array.isArray(found)) return {};
    return Object.fromEntries(Object.entries(found).filter(([, value]) => typeof value === 'string'));
  } catch {
    return {};
  }
}

export async function writeSwitch(
  client: Redis | Cluster,
  key: string,
  name: string,
  value: string | undefined,
): Promise<void> {
  await client.eval(WRITE_SWITCH, 1, key, name, ...(value === undefined ? [] : [value]));
}

import type { Cluster, Redis } from 'ioredis';
import { WRITE_SWITCH } from './scripts.generated.js';

/** The properties of a JSON object of strings, as texts.lua writes it. A value that is not ours counts as absent. */
export function textsIn(json: string | null | undefined): [name: string, text: string][] {
  try {
    const found = JSON.parse(json ?? '{}') as Record<string, string>;
    if (typeof found !== 'object' || Array.isArray(found)) return [];
    return Object.entries(found).filter(([, value]) => typeof value === 'string');
  } catch {
    return [];
  }
}

export async function readSwitches(client: Redis | Cluster, key: string): Promise<Record<string, string>> {
  const [json] = await client.mget(key);
  return Object.fromEntries(textsIn(json));
}

export async function writeSwitch(
  client: Redis | Cluster,
  key: string,
  name: string,
  value: string | undefined,
): Promise<void> {
  await client.eval(WRITE_SWITCH, 1, key, name, ...(value === undefined ? [] : [value]));
}

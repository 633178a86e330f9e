import type { Link } from '../on-redis/meter.js';
import { hitOfKey } from './stored-hit.js';

/** Adds the count under a key of release 0.2 or 0.3 to the current one. It does nothing with any other key. */
export async function carryOver(oldKey: string, send: Link['send']): Promise<void> {
  const [, key, end] = /^(.+:\d+)-(\d+)$/.exec(oldKey) ?? [];
  const hit = key === undefined ? undefined : hitOfKey(key, Number(end), 'before-auth');
  if (hit === undefined) return;
  await send(hit.subject, {
    module: 'meters/quota/old-counts',
    run: 'carryOver',
    args: [Number(end)],
    keys: [key!, oldKey],
    access: { hit, units: undefined, isCorrection: true },
  });
}

import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { until } from '../../support/http.js';
import { freePort } from '../../support/ports.js';
import { onTestEnd, ownRedis } from './cleanup.js';

const SYNC_AT_ONCE = ['--repl-diskless-sync-delay', '0'];
const SLOTS = 16_384;

export function tempDir() {
  const dir = mkdtempSync(join(tmpdir(), 'rate-limit-faults-'));
  onTestEnd(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export const withAdmin = (redis) => ({ ...redis, admin: redis.client() });

/** Settles when the primary's replica has everything that was written so far. */
export const replicated = ({ admin }) =>
  until(async () => (await admin.publish('sync', '').then(() => admin.wait(1, 100))) === 1);

/** A primary, its replica and a Sentinel. `options` make a client for them. */
export async function startSentinel() {
  const primary = withAdmin(await ownRedis({ args: SYNC_AT_ONCE }));
  const replica = withAdmin(await ownRedis({ args: ['--replicaof', '127.0.0.1', `${primary.port}`] }));
  await replicated(primary);

  const config = join(tempDir(), 'sentinel.conf');
  writeFileSync(
    config,
    `sentinel monitor main 127.0.0.1 ${primary.port} 1
     sentinel down-after-milliseconds main 1500
     sentinel failover-timeout main 3000\n`,
  );
  const sentinel = withAdmin(await ownRedis({ config, args: ['--sentinel'] }));
  const ask = (question) => sentinel.admin.call('SENTINEL', question, 'main');
  await until(async () => (await ask('REPLICAS')).flat().includes('ok'));
  return {
    primary,
    replica,
    sentinel,
    options: { name: 'main', sentinels: [{ host: '127.0.0.1', port: sentinel.port }] },
    failedOver: () =>
      until(async () => (await ask('GET-MASTER-ADDR-BY-NAME'))[1] === `${replica.port}`, 20_000),
  };
}

export const slotOf = ({ admin }, subject) => admin.cluster('KEYSLOT', subject);

/** Settles when each of the nodes takes its Cluster to be whole. */
export async function allUp(nodes) {
  for (const { admin } of nodes)
    await until(async () => (await admin.cluster('INFO')).includes('cluster_state:ok'));
}

/** Three primaries, and with `replicaFor` a replica of the one that holds that subject. */
export async function startCluster({ start = ownRedis, nodeTimeoutMs = 15_000, replicaFor } = {}) {
  const nodes = [];
  while (nodes.length < (replicaFor ? 4 : 3)) {
    const busPort = await freePort();
    const args = `--cluster-enabled yes --cluster-port ${busPort} --cluster-node-timeout ${nodeTimeoutMs}`;
    const node = withAdmin(await start({ args: [...args.split(' '), ...SYNC_AT_ONCE] }));
    await node.admin.cluster('SET-CONFIG-EPOCH', nodes.length + 1);
    for (const other of nodes) await other.admin.cluster('MEET', '127.0.0.1', node.port, busPort);
    nodes.push({ ...node, id: await node.admin.cluster('MYID') });
  }
  const [primaries, replica] = [nodes.slice(0, 3), nodes[3]];
  const share = Math.ceil(SLOTS / primaries.length);
  for (const [index, { admin }] of primaries.entries()) {
    await admin.cluster('ADDSLOTSRANGE', index * share, Math.min(SLOTS, (index + 1) * share) - 1);
  }
  /** The primary that was first given the subject's slot. */
  const ownerOf = async (subject) => primaries[Math.floor((await slotOf(nodes[0], subject)) / share)];

  await allUp(nodes);
  if (replica !== undefined) {
    const owner = await ownerOf(replicaFor);
    await replica.admin.cluster('REPLICATE', owner.id);
    await replicated(owner);
    for (const { admin } of nodes)
      await until(async () => (await admin.cluster('REPLICAS', owner.id)).length);
  }
  return { nodes, primaries, replica, ownerOf };
}

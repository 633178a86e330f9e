// What an operation costs Redis on logs of different lengths, by the server's own account of its time.
import { redisStore } from 'nestjs-scoped-rate-limit';
import { alternate, column, fixed, grid, median } from '../support/figures.js';

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const OPERATIONS = 1600;
const GAP_MS = 3000;
const LENGTHS = [100, 1000];

/** One subject's log, which stays at `length` entries: as the clock moves on, one leaves for each that comes. */
async function openLog(redis, length) {
  const clock = { heldMs: 1_800_000_000_000 };
  const store = redisStore(redis.url, { timeoutMs: 5000 })({ clock, evicted: () => {} });
  await store.open();
  const budget = {
    id: `${length}`,
    name: 'cost',
    windowMs: length * GAP_MS,
    stage: 'after-auth',
  };
  const hit = { budget, subject: 'caller', partition: '', limit: 1e6, cost: 1, shadow: false };
  const receipts = [];
  async function take() {
    const [{ receipt }] = await store.take([hit]);
    if (receipt === undefined) throw new Error('A hit was refused.');
    return receipt;
  }
  while (receipts.length < length) {
    clock.heldMs += GAP_MS;
    receipts.push(await take());
  }
  return { store, clock, hit, receipts, take };
}

const atOnce = (count, run) => Promise.all(Array.from({ length: count }, run));

/** Moves the units of the entry that lies `share` of the way back between 1 and 2. */
const correction = (share) => (log, count) =>
  atOnce(count, () => {
    const receipt = log.receipts.at(-1 - Math.floor(share * log.receipts.length));
    return log.store.correct(log.hit, receipt, (log.turn = log.turn === 2 ? 1 : 2));
  });

const OPERATIONS_BY_NAME = {
  async Hit(log, count) {
    log.clock.heldMs += GAP_MS;
    await atOnce(count, log.take);
  },
  async 'Hit and refund'(log, count) {
    log.clock.heldMs = log.startMs ??= log.clock.heldMs + 1;
    const receipts = await atOnce(count, log.take);
    await Promise.all(receipts.map((receipt) => log.store.refund(log.hit, receipt)));
  },
  'Correction, recent': (log, count) => correction(3 / log.receipts.length)(log, count),
  'Correction, old': correction(0.5),
};

async function scriptMicros(redis) {
  return Number(
    /cmdstat_evalsha:calls=\d+,usec=(\d+)/.exec(await redis.admin.info('commandstats'))?.[1] ?? 0,
  );
}

export async function cost(redis) {
  const cells = [];
  for (const [name, operate] of Object.entries(OPERATIONS_BY_NAME)) {
    const micros = LENGTHS.map(() => []);
    for (const count of [1, 16]) {
      await redis.admin.flushall();
      const logs = await Promise.all(LENGTHS.map((length) => openLog(redis, length)));
      await alternate(logs, ROUNDS, async (log) => {
        const before = await scriptMicros(redis);
        for (let done = 0; done < OPERATIONS; done += count) await operate(log, count);
        return { micros: ((await scriptMicros(redis)) - before) / OPERATIONS };
      });
      for (const { store } of logs) await store.close();
      logs.forEach((log, at) => micros[at].push(fixed(median(column(log, 'micros')), 1)));
    }
    for (const [at, [alone, batched]] of micros.entries())
      cells.push({ row: name, column: `${fixed(LENGTHS[at])} entries`, text: `${alone} (${batched})` });
  }
  return { text: grid('Redis time, µs (batched)', cells) };
}

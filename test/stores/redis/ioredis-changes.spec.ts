import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { Cluster, Command, Redis } from 'ioredis';
import { redisStore } from 'nestjs-scoped-rate-limit';
import { Clock } from '../../../lib/core/clock.js';
import { onTestEnd } from '../../faults/support/cleanup.js';
import { startCluster } from '../../faults/support/topologies.js';
import { useRedis } from '../../support/redis.js';
import { hitOf } from '../support.js';

const redis = useRedis();
const VERSION = /^RL_INCOMPATIBLE_DEPENDENCY: ioredis \d+\.\d+\.\d+ /;
afterEach(() => jest.restoreAllMocks());

/** The members that the store finds changed. ioredis goes on using its own, as it would after a renaming. */
function withMembers(client, members) {
  const view = new Proxy(client, {
    get(_client, name) {
      if (name in members) return members[name];
      if (typeof client[name] !== 'function') return client[name];
      return (...args) => {
        const result = client[name](...args);
        return result === client ? view : result;
      };
    },
  });
  return view;
}

/** An app's client whose duplicates have gone through `change`. */
function changed(model, change) {
  const duplicate = model.duplicate.bind(model);
  return Object.assign(model, { duplicate: (...args) => change(duplicate(...args)) });
}

const server = () => new Redis(redis.url, { lazyConnect: true });

function describeStore(source) {
  const errors = [];
  const host = { clock: new Clock(), evicted() {}, logError: (message) => errors.push(message) };
  return { store: redisStore(source, { timeoutMs: 5000 })(host), errors };
}

/** Checks that the store counts, and returns what it logged. */
async function errorsOf(source) {
  const { store, errors } = describeStore(source);
  onTestEnd(() => store.close());
  await store.open();
  const hit = hitOf(1, {}, { subject: `${Math.random()}` });
  expect(typeof store.shardOf(hit.subject)).toBe('string');
  expect(await store.take([hit])).toMatchObject([{ verdict: 'admitted' }]);
  expect(await store.take([hit])).toMatchObject([{ verdict: 'refused' }]);
  return errors;
}

const oneError = (name) => [expect.stringMatching(new RegExp(`${VERSION.source}.*'${name}'`))];

describe("the start stops, with ioredis's version, if", () => {
  test.each(['maxRetriesPerRequest', 'autoResendUnfulfilledCommands', 'stringNumbers'])(
    'a duplicated client ignores %s',
    (name) => {
      const source = changed(server(), (client) => {
        client.options[name] = true;
        return client;
      });
      expect(() => describeStore(source)).toThrow(new RegExp(`${VERSION.source}.*'${name}'`));
    },
  );

  test("a duplicated Cluster ignores its nodes' options", () => {
    const model = new Cluster([{ host: '127.0.0.1', port: redis.port }], { lazyConnect: true });
    const source = changed(model, (cluster) => withMembers(cluster, { options: {} }));
    expect(() => describeStore(source)).toThrow(VERSION);
  });

  test('defineCommand makes no method', () => {
    const source = changed(server(), (client) => withMembers(client, { defineCommand() {} }));
    expect(() => describeStore(source)).toThrow(new RegExp(`${VERSION.source}.*'defineCommand'`));
  });
});

describe('the store goes on counting', () => {
  test('and logs nothing with the installed ioredis', async () => {
    expect(await errorsOf(server())).toEqual([]);
  });

  test.each(['stream', 'commandQueue'])('and logs one error if a client has no %s', async (name) => {
    const source = changed(server(), (client) => withMembers(client, { [name]: undefined }));
    expect(await errorsOf(source)).toEqual(oneError(name));
  });

  test.each([
    ['a copy', (client) => withMembers(client, { options: { ...client.options } })],
    ['frozen', (client) => withMembers(client, { options: Object.freeze({ ...client.options }) })],
  ])("and logs one error if a client's options are %s", async (_how, change) => {
    expect(await errorsOf(changed(server(), change))).toEqual(oneError('options'));
  });

  test('and logs one error for each part that a Cluster has lost', async () => {
    const { nodes } = await startCluster();
    const cluster = () => new Cluster([{ host: '127.0.0.1', port: nodes[0].port }], { lazyConnect: true });
    expect(await errorsOf(cluster())).toEqual([]);
    for (const name of ['slots', 'refreshSlotsCache']) {
      const source = changed(cluster(), (client) => withMembers(client, { [name]: undefined }));
      expect(await errorsOf(source)).toEqual(oneError(name));
    }
    // ioredis routes by this method too, and follows the redirections.
    jest.spyOn(Command.prototype, 'getSlot').mockReturnValue(undefined);
    expect(await errorsOf(cluster())).toEqual(oneError('Command#getSlot'));
  });
});

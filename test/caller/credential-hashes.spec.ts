import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { describe, expect, jest, test } from '@jest/globals';
import { memoryStore, scopedContract } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { authenticated, controllerOf } from '../support/controllers.js';
import { useStores } from '../support/stores.js';

const controllers = [controllerOf({ 'GET /a': [authenticated()] })];
const policies = { token: { by: 'token', limit: 1 } };
const hashOf = (text) => createHash('sha256').update(text).digest('base64url').slice(0, 22);
const LONG = 'long'.repeat(50);

describe.each(useStores())('with the %s store', (_name, store) => {
  test.each(['annabel', '#annabel', LONG])('events and contracts see only the hash of id %#', async (id) => {
    const shown = [];
    const contract = { ...scopedContract(), headers: (decisions) => (shown.push(...decisions), {}) };
    const { get, limiter } = await startApp({ controllers, options: { store: store(), policies, contract } });
    const events = [];
    limiter.events$.subscribe((event) => events.push(event));
    await get('/a', { token: `ok-${id}` });
    await get('/a', { token: `ok-${id}` });
    await limiter.consume('token', id);
    await limiter.reserve('token', id);

    expect(new Set(shown.map(({ subject }) => subject))).toEqual(new Set([hashOf(id)]));
    expect(events.map(({ decision }) => decision.subject)).toEqual(Array(3).fill(hashOf(id)));
    expect(inspect([shown, events], { depth: null })).not.toContain(id);
  });

  test("no id spends another's budget, and each is limited", async () => {
    const { limiter } = await startApp({ controllers, options: { store: store(), policies } });
    const ids = [LONG, hashOf(LONG), `#${hashOf(LONG)}`, 'ann', hashOf('ann'), '安', 'half\ud800'];
    const round = () => Promise.all(ids.map(async (id) => (await limiter.consume('token', id)).allowed));
    expect([await round(), await round()]).toEqual([ids.map(() => true), ids.map(() => false)]);
  });
});

test("a memory store that the app's own factory returns gets hashes, through take", async () => {
  let take;
  const store = (host) => {
    const inner = memoryStore()(host);
    take = jest.spyOn(inner, 'take');
    return inner;
  };
  const { get, limiter } = await startApp({ controllers, options: { store, policies } });
  await get('/a', { token: 'ok-ann' });
  await limiter.consume('token', 'ann');
  expect(take.mock.calls.map(([[hit]]) => hit.subject)).toEqual([hashOf('ann'), hashOf('ann')]);
});

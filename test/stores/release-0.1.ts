import { readFileSync } from 'node:fs';

/** What a process of release 0.1 sends to Redis, and makes of the replies. */
export function releasedStore(client, clock) {
  client.defineCommand('released', {
    lua: readFileSync(new URL('fixtures/release-0.1.lua', import.meta.url), 'utf8'),
  });
  const keyOf = (kind, { subject, budget }) => `rl:1:${kind}:{${subject}}:${budget.id}`;
  const run = (keys, numbers) =>
    client.released(keys.length, ...keys, JSON.stringify([9e15, clock.heldMs, ...numbers]));
  return {
    async take([hit]) {
      const { windowMs, ban } = hit.budget;
      const keys = ['c', 'o', 'b'].map((kind) => keyOf(kind, hit));
      const reply = (
        await run(keys, [1, 1, hit.limit, hit.cost, windowMs, 0, ban.afterRefusals, ban.forMs])
      ).slice(2);
      const [code, limit, retryAfterMs, remaining, resetMs, date] =
        reply[0] < 0 ? reply : [-1, hit.limit, 0, ...reply];
      const verdict = ['admitted', 'refused', 'newly-banned', 'banned'][-1 - code];
      return [{ verdict, limit, remaining, retryAfterMs, resetMs, receipt: date || undefined }];
    },
    refund: (hit, date) => run([keyOf('c', hit)], [3, hit.budget.windowMs, hit.cost, date]),
    override: (budget, subject, { limit, expiresInMs }) =>
      run([keyOf('o', { budget, subject })], [4, limit, expiresInMs]),
  };
}

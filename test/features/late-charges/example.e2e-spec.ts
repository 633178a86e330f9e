import { expect, test } from '@jest/globals';
import { startApp } from '../../support/app.js';
import { controllerOf } from '../../support/controllers.js';
import { importBlock } from '../../support/docs.js';
import { statuses } from '../../support/http.js';

const { limits } = await importBlock('docs/request-path.md', 'api-keys.ts');

const authenticate = (request, response, next) =>
  request.headers['x-api-key'] === 'right' ? next() : response.sendStatus(401);

const guessing = async () => {
  const { get } = await startApp({
    options: limits,
    controllers: [controllerOf({ 'GET /orders': [] })],
    setup: (app) => app.use(authenticate),
  });
  return () => get('/orders', { headers: { 'x-api-key': 'wrong', 'x-tenant': 'acme' } });
};

test("the manual's middleware sees two guesses in turn at one tenant", async () => {
  expect(await statuses(3, await guessing())).toEqual([401, 401, 429]);
});

test("the manual's middleware sees at most five guesses that come at once", async () => {
  const answers = await Promise.all(Array.from({ length: 20 }, await guessing()));
  expect(answers.filter(({ status }) => status === 401).length).toBeLessThanOrEqual(5);
  expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([401, 429]));
});

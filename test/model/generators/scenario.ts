import fc from 'fast-check';
import { between, maybe, pick, record, weighted } from './arbitraries.js';
import { config } from './config.js';
import { FOCUSES } from './odds.js';
import { adminRequest, failingAdminRequest, ip, request, requestFor, tenant, token } from './request.js';

const STEPS = 60;

const step = (type, properties) => record({ type: pick(type), ...properties });

/** The plan takes this modulo the number of requests that are held, or of policies. */
const nth = between(0, 11);
const target = (odds) => ({ policy: nth, subjects: record({ ip: ip(odds), token, tenant }) });

const amount = (...limits) =>
  weighted([2, record({ limit: pick(...limits) })], [1, record({ factor: pick(0.5, 0.5, 1.5) })]);
const expiresInMs = maybe(60, pick(20_000, 90_000));

const operatorStep = (odds) =>
  weighted(
    [4, step('setOverride', { ...target(odds), amount: amount(1, 0, 8), expiresInMs })],
    [1, step('clearOverride', target(odds))],
    [3, step('setLimit', { policy: nth, amount: amount(1, 0, 8, 8), expiresInMs })],
    [2, step('clearLimit', { policy: nth })],
    [4, step('reset', target(odds))],
  );

const blockStep = (odds) =>
  fc.oneof(
    step('block', { ...target(odds), range: maybe(30, pick('127.0.0.2/31', '127.0.0.0/28')), expiresInMs }),
    step('unblock', { nthBlock: nth }),
  );

const switchStep = (odds) =>
  fc.oneof(
    step('setEnforcement', {
      mode: weighted([88 - odds.dryRun, pick('on')], [odds.dryRun, pick('shadow')], [12, pick('off')]),
      expiresInMs: maybe(30, pick(20_000)),
    }),
    step('setMaintenance', { isOn: pick(false, false, false, true), expiresInMs: maybe(30, pick(20_000)) }),
  );

const anyStep = (odds) =>
  weighted(
    [110, step('send', { request: request(odds) })],
    [odds.resume, step('resume', { nth })],
    [odds.hangUp, step('hangUp', { nth })],
    [
      odds.advance,
      step('advance', {
        ms: weighted(
          [100 - odds.longMove, pick(500, 1000, 10_000, 10_000, 20_000, 29_999)],
          [odds.longMove, pick(30_000, 60_000, 60_000, 3_600_000)],
        ),
      }),
    ],
    [odds.operator, operatorStep(odds)],
    [odds.block, blockStep(odds)],
    [odds.switch, switchStep(odds)],
    [odds.admin, step('send', { request: adminRequest(odds) })],
    [odds.bruteForce, step('send', { request: failingAdminRequest(odds), times: pick(9, 10) })],
  );

const scenarios = FOCUSES.map((odds) =>
  fc.noBias(
    record({ config: config(odds), steps: fc.array(anyStep(odds), { minLength: STEPS, maxLength: STEPS }) }),
  ),
);

/** A configuration on this adapter and store, and the steps to run against it. Seeds take the focuses in turn. */
export function scenarioOf(setUp, seed, variant) {
  const [drawn] = fc.sample(scenarios[seed % scenarios.length], { seed: seed * 100 + variant, numRuns: 1 });
  const config = { ...setUp, ...drawn.config };
  const steps = drawn.steps.flatMap(({ times = 1, ...step }) =>
    Array(times).fill(step.request ? { ...step, request: requestFor(config, step.request) } : step),
  );
  return { config, steps };
}

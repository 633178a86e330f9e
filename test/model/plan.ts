import { Model } from './expected/model.js';
import { hasBody, userOf } from './vocabulary.js';

const subjectOf = ({ by }, { ip, token, tenant }) =>
  ({ ip, bearer: token, token: userOf(token) ?? 'ann' })[by] ?? tenant;

/** Adapters differ in what they do with an unread body whose client has gone. */
const canHangUp = ({ place, isGone, request }) =>
  place && !isGone && !(place === 'middleware' && hasBody(request.route));

const canResume = ({ place }) => place && place !== 'queue';

/** Whether it waits in the queue, or would once its body is there. That is rare, so most steps prefer such a request. */
const meetsQueue = (request, { capacity }) =>
  ['queue', 'body'].includes(request.place) &&
  capacity.mustQueue(request) &&
  (request.place === 'queue' || !capacity.hasWaiting);

/** Points a generated step at a request or a policy of this run. It returns no steps if there is none. */
function aim({ nth, nthBlock, policy, subjects, range, ...step }, model) {
  if (nthBlock !== undefined) {
    const blocks = model.blocks.all;
    const block = blocks[nthBlock % blocks.length];
    return block ? [{ ...step, policy: block.policy, subject: block.subject }] : [];
  }
  if (nth !== undefined) {
    // A request in the queue cannot be resumed, and would otherwise nearly always get its turn.
    const queued = model.requests.findIndex(({ place }) => place === 'queue');
    if (queued >= 0 && nth < 5) return [{ type: 'hangUp', id: queued }];

    const held = model.requests.filter(step.type === 'resume' ? canResume : canHangUp);
    if (held.length === 0) return [];
    const request = (nth % 4 > 0 && held.find((each) => meetsQueue(each, model))) || held[nth % held.length];
    const id = model.requests.indexOf(request);
    // Until its handler starts, the docs do not say what such a request holds, so no other comes in between.
    const goesOn = step.type === 'hangUp' && ['middleware', 'guard'].includes(request.place);
    const later = ['middleware', 'guard'].slice(request.place === 'guard' ? 1 : 0);
    const stops = goesOn ? later.filter((place) => request.request.holds.includes(place)) : [];
    return [{ ...step, id }, ...stops.map(() => ({ type: 'resume', id }))];
  }
  if (policy === undefined) return [step];
  const chosen = model.config.policies[policy % model.config.policies.length];
  if (step.type === 'reset' && chosen.per) return [];
  if (range && chosen.by === 'ip') return [{ ...step, policy: chosen.name, subject: range }];
  return [{ ...step, policy: chosen.name, ...(subjects && { subject: subjectOf(chosen, subjects) }) }];
}

function take(steps, model) {
  for (const step of steps) model[step.type](step);
  return model;
}

const plans = new WeakMap();

/** The steps to run, found on a model alone. One that leads to an unspecified behaviour is left out. */
export function planOf(scenario) {
  if (!plans.has(scenario)) plans.set(scenario, newPlan(scenario));
  return plans.get(scenario);
}

function newPlan({ config, steps }) {
  const plan = [];
  let model = new Model(config);
  for (const drawn of steps) {
    const aimed = aim(drawn, model);
    const { unspecifiedBy } = take(aimed, model);
    if (unspecifiedBy) model = take(plan, new Model(config));
    else plan.push(...aimed);
  }
  return { steps: plan, situations: model.seen };
}

/* global h, button, badge, table, bar, count, span, windowName, budgetName, describePolicy, actions, changesTable */
/* exported clientView */
'use strict';

/** For each thing that the dashboard cannot know of a client: its name, and why there is no figure. */
const UNKNOWN_TERMS = {
  plan: ['plan', "Your app reads the client's plan from each request, so its limit is not known here."],
  period: [
    'period',
    "Your app reads the client's quota period from each request, so its count is not known here.",
  ],
  route: ['route', 'Each route has a separate count.'],
  url: ['URL', 'Each URL has a separate count.'],
};

function describeCount({ algorithm }, { used, windowMs }) {
  if (algorithm === 'concurrency') return `${count(used)} in flight`;
  return `${count(used)} used ${windowMs ? `in the last ${windowName(windowMs)}` : 'in this period'}`;
}

/** `changes` are those of the client. A block or a ban refuses it whatever its plan is. */
function partialCells(policy, { dependsOn, counts }, changes) {
  const [term, why] = UNKNOWN_TERMS[dependsOn];
  const used = counts && (counts.map((it) => describeCount(policy, it)).join(', ') || 'Nothing used');
  const isBlocked = changes.some((it) => it.kind === 'blocks' && (it.ip || it.policy === policy.name));
  const isBanned = changes.some(
    (it) =>
      it.kind === 'bans' && budgetName(it) === budgetName(policy) && (!it.bucket || policy.per === 'subject'),
  );
  const refusal = (isBlocked && 'Blocked') || (isBanned && 'Banned');
  return [
    [used, h('small', {}, why)],
    refusal ? badge(refusal, 'bad') : badge(`Depends on the ${term}`, 'unknown'),
  ];
}

/** The client's budget, and what would happen to its next request. */
function standingCells(policy, { value, error }, changes) {
  if (error) return [h('span.muted', {}, error), badge('Unknown', 'unknown')];
  if (value.dependsOn) return partialCells(policy, value, changes);
  const { allowed, blocked, limit, remaining, retryAfterMs, neverFits } = value;
  if (blocked) return ['', badge('Blocked', 'bad')];
  // JSON has no Infinity.
  if (limit === null) return ['No limit', badge('Allowed', 'good')];
  const size = Math.max(policy.burst ?? limit, remaining);
  const left = [
    h('span.meter', {}, bar(allowed ? 'span.admitted' : 'span.refused', size ? 1 - remaining / size : 1)),
    `${count(remaining)} left${policy.algorithm === 'token-bucket' ? '' : ` of ${count(limit)}`}`,
  ];
  if (allowed) return [left, badge('Allowed', 'good')];
  return [left, badge(neverFits ? 'Over the limit' : `Over the limit for ${span(retryAfterMs)}`, 'bad')];
}

/** Only the top clients have these figures. */
const lastHour = (top) =>
  top && [`Peak use ${count(top.peak)}`, h('small', {}, `${count(top.refused)} refused`)];

/** A reset would need the route, the URL or the client's own period. */
const canReset = ({ per, period }, { value }) =>
  per === 'subject' && period !== 'billing' && value?.dependsOn !== 'period';

/** `query` is what was looked up, and `result` the server's answer. */
function clientView({ query, result, error }, { labels, topOf, lookUp, closeClient }) {
  const label = result?.budgets
    .map(({ subject }) => labels.get(subject))
    .find((it) => it && it !== query.client);
  const name = label ? `${query.client} (${label})` : query.client;
  const row = ({ policy, subject, standing }) => [
    [h('span.label', {}, budgetName(policy)), h('small', {}, describePolicy(policy))],
    ...standingCells(policy, standing, result.changes),
    lastHour(topOf(policy).find((it) => it.subject === subject)),
    h(
      'div.row',
      {},
      button('Raise', budgetName(policy), () => actions.raise(policy, subject, name)),
      canReset(policy, standing) &&
        button('Reset', budgetName(policy), () => actions.reset(policy, subject, name)),
      result.kind !== 'ip' &&
        !policy.route &&
        button('Block', `under ${policy.name}`, () => actions.block(policy, subject, name), '.danger'),
    ),
  ];
  const head = h(
    'div.row.head',
    {},
    h('h2', {}, label && h('bdi', {}, label), h('code', {}, query.client)),
    result?.kind === 'hash' && button('Read as an id', 'and not as a hash', () => lookUp(query.client, 'id')),
    result?.kind === 'ip' &&
      button('Block', query.client, () => actions.block({ by: 'ip' }, query.client), '.danger'),
    button('Close', 'client', closeClient),
  );
  if (!result) return [head, h('p.error', {}, error)];
  const { kind, budgets, changes, stateError } = result;
  return [
    head,
    kind === 'id' &&
      budgets.length > 0 &&
      h(
        'p.muted',
        {},
        'Logs show this id as ',
        h('code', {}, budgets[0].subject),
        '. A policy that has not counted exactly this id or key shows a full budget.',
      ),
    changes.length > 0 && changesTable(changes, labels),
    stateError && h('p.error', {}, `Its blocks and overrides cannot be read. ${stateError}`),
    budgets.length > 0
      ? table('.budgets', ['Policy', 'Budget', 'Next request', 'Last hour', ''], budgets.map(row))
      : h(
          'p.muted',
          {},
          `No policy counts by ${kind === 'ip' ? 'IP address' : 'id, and this is not an IP address'}.`,
        ),
  ];
}

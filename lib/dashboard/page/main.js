/* global byId, h, show, count, budgetName, serverClock, ask, actions */
/* global banner, switchesView, bannersView, changesView, policiesView, clientView */
'use strict';

/** Processes publish their traffic this often. */
const REFRESH_MS = 10_000;
const DONE_MS = 6000;

const view = {
  overview: undefined,
  /** The client that is looked up: its `query`, and the `result` or the `error`. */
  client: undefined,
  page: 0,
  /** The names of the lists that are shown in full. */
  expanded: new Set(),
  problem: undefined,
  /** Counts the refreshes, so that a late answer does not replace a newer one. */
  latest: 0,
};

/** The items of a list to show, and the button that shows all of them or fewer. */
function expander(name, items, folded) {
  if (items.length <= folded) return [items];
  const isExpanded = view.expanded.has(name);
  const click = () => {
    if (!view.expanded.delete(name)) view.expanded.add(name);
    render();
  };
  const text = isExpanded ? 'Show fewer' : `Show ${count(items.length - folded)} more`;
  const toggle = h('button.more', { 'data-key': name, 'aria-expanded': `${isExpanded}`, click }, text);
  return [isExpanded ? items : items.slice(0, folded), toggle];
}

async function lookUp(client, as) {
  view.client = { query: { action: 'lookUp', client: client.trim(), as } };
  await refresh();
  byId('client').focus();
}

function closeClient() {
  view.client = undefined;
  show('client');
  byId('client').hidden = true;
  byId('query').focus();
}

async function turnTo(page) {
  view.page = page;
  await refresh();
  byId('policies').focus();
}

function render() {
  const { overview, client, problem } = view;
  const stale = overview ? ' What you see below is out of date.' : '';
  show('problem', problem && banner('bad', 'Not updated.', problem.message + stale));
  if (!overview) return;
  const tops = overview.policies.flatMap(({ traffic }) => traffic.value?.top ?? []);
  const labels = new Map(tops.filter(({ label }) => label).map(({ subject, label }) => [subject, label]));
  const topOf = (wanted) =>
    overview.policies.find(({ policy }) => budgetName(policy) === budgetName(wanted))?.traffic.value?.top ??
    [];
  const controls = { labels, topOf, expander, lookUp, closeClient, turnTo };
  show('switches', switchesView(overview));
  show('banners', bannersView(overview));
  show('changes', changesView(overview, controls));
  show('policies', policiesView(overview, controls));
  if (client) show('client', clientView(client, controls));
}

async function refresh() {
  const number = ++view.latest;
  const query = view.client?.query;
  try {
    const overview = await ask({ page: view.page });
    const client =
      query &&
      (await ask({ command: query }).then(
        (result) => ({ query, result }),
        (error) => (error.isSignedOut ? Promise.reject(error) : { query, error: error.message }),
      ));
    if (number !== view.latest) return;
    Object.assign(view, { overview, client: view.client && client, page: overview.page, problem: undefined });
    serverClock.nowMs = overview.nowMs;
    byId('updated').textContent = `Updated ${new Date().toLocaleTimeString(undefined, { hourCycle: 'h23' })}`;
  } catch (error) {
    if (number !== view.latest) return;
    view.problem = error;
  }
  render();
}

/** It leaves the page still while the operator fills in a dialog or selects text. */
async function refreshByItself() {
  const isBusy = byId('dialog').open || !getSelection().isCollapsed;
  if (byId('auto').checked && !document.hidden && !isBusy && !view.problem?.isSignedOut) await refresh();
}

async function keepRefreshing() {
  try {
    await refreshByItself();
  } finally {
    setTimeout(keepRefreshing, REFRESH_MS);
  }
}

let doneTimer;
document.addEventListener('changed', ({ detail }) => {
  byId('done').textContent = detail;
  clearTimeout(doneTimer);
  doneTimer = setTimeout(() => (byId('done').textContent = ''), DONE_MS);
  refresh();
});
document.addEventListener('visibilitychange', refreshByItself);
byId('refresh').addEventListener('click', refresh);
byId('block').addEventListener('click', actions.blockRange);
byId('lookup').addEventListener('submit', (event) => {
  event.preventDefault();
  lookUp(byId('query').value);
});
refresh();
setTimeout(keepRefreshing, REFRESH_MS);

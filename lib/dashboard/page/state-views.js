/* global h, button, badge, table, MODES, count, budgetName, describeAmount, expiry, actions, targetName, UNDOING */
/* exported banner, switchesView, bannersView, changeBadge, changesTable, changesView */
'use strict';

const banner = (tone, title, text, ...more) =>
  h(`div.banner.${tone}`, {}, h('p', {}, h('strong', {}, title), ' ', text), more);

/** Switches that cannot be read may still be set. */
function switchesView({ store, enforcement, maintenance }) {
  const status = (name, value, tone, click) =>
    h(
      `${click ? 'button' : 'span'}.status.${tone}`,
      { click, 'data-key': name, 'aria-haspopup': click && 'dialog' },
      `${name}: `,
      h('strong', {}, value),
    );
  const mode = enforcement?.mode;
  const tone = { on: 'good', shadow: 'warn', off: 'bad' }[mode] ?? 'unknown';
  const isOn = maintenance?.on;
  const shown = { true: ['On', 'bad'], false: ['Off', 'good'] }[isOn] ?? ['Unknown', 'unknown'];
  return [
    status('Enforcement', MODES[mode] ?? 'Unknown', tone, () => actions.setEnforcement(mode)),
    status('Maintenance', ...shown, () => actions.setMaintenance(isOn)),
    store === 'up' ? status('Store', 'Up', 'good') : status('Store', 'Down', 'bad'),
  ];
}

function switchDetails(value) {
  const ends = expiry(value);
  return [
    ends ? ` It ends ${ends.left}.` : ' It does not expire.',
    !value.everywhere && ' It is set in the configuration, or only in the process that answered.',
    value.note && [' Note: ', h('bdi', {}, value.note)],
  ];
}

const STORE_DOWN =
  "Each policy's onStoreFailure applies: by default, each process counts in its own memory. Existing blocks " +
  'still apply. Traffic and changes cannot be read or saved until the store is back.';

const NOT_ENFORCED = {
  shadow: ['warn', 'Dry run.', 'Requests are counted, but only blocked clients are refused.'],
  off: ['bad', 'Enforcement is off.', 'Nothing is counted or refused, not even blocked clients.'],
};

function bannersView({ store, enforcement, maintenance }) {
  const [tone, title, text] = NOT_ENFORCED[enforcement?.mode] ?? [];
  return [
    store === 'down' && banner('bad', 'The store is down.', STORE_DOWN),
    title &&
      banner(
        tone,
        title,
        [text, switchDetails(enforcement)],
        button('Switch', 'enforcement', () => actions.setEnforcement(enforcement.mode)),
      ),
    maintenance?.on &&
      banner(
        'bad',
        'Maintenance is on.',
        [enforcement.mode !== 'off' && 'Every limited route answers 503.', switchDetails(maintenance)],
        button('End', 'maintenance', () => actions.setMaintenance(true)),
      ),
  ];
}

function changeBadge(change) {
  if (change.kind === 'blocks') return badge('Blocked', 'bad');
  if (change.kind === 'bans') return badge('Banned', 'warn');
  return badge(`${change.kind === 'limits' ? 'Policy limit' : 'Override'} ${describeAmount(change)}`, 'info');
}

/** `labels` are those of the top clients, by subject. */
function changesTable(changes, labels) {
  const row = (change) => {
    const [ends, label] = [expiry(change), labels.get(change.subject)];
    const about = [change.ip ?? change.subject, change.policy && budgetName(change)].filter(Boolean);
    return [
      changeBadge(change),
      [
        label && h('bdi.label', {}, label),
        change.kind === 'limits' ? h('span', {}, 'Everyone') : h('code', {}, targetName(change)),
        change.policy && h('span.muted', {}, `under ${budgetName(change)}`),
      ],
      change.note && h('bdi', {}, change.note),
      ends ? h('time', { datetime: change.expiresAt }, ends.left, h('small', {}, ends.at)) : 'Never',
      button(UNDOING[change.kind].verb, about.join(' '), () => actions.undo(change)),
    ];
  };
  return table('.changes', ['Change', 'Client', 'Note', 'Expires', ''], changes.map(row));
}

/** A long list starts folded, so that the traffic stays in view. */
const FOLDED_CHANGES = 6;

function changesView({ stateError, changes, totalChanges }, { labels, expander }) {
  const heading = h(
    'h2',
    {},
    'Changes in effect',
    totalChanges > 0 && h('span.muted', {}, count(totalChanges)),
  );
  if (stateError) return [heading, h('p.muted', {}, `They cannot be read. ${stateError}`)];
  if (totalChanges === 0)
    return [
      heading,
      h('p.muted', {}, 'No blocks, overrides, bans or changed limits. All limits are as configured.'),
    ];
  const [shown, more] = expander('changes', changes, FOLDED_CHANGES);
  const unlisted = totalChanges - changes.length;
  return [
    heading,
    changesTable(shown, labels),
    more,
    unlisted > 0 &&
      h('p.muted', {}, `${count(unlisted)} more are not listed. Look up a client to find its own.`),
  ];
}

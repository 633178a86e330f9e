/* exported MODES, count, span, windowName, budgetName, describePolicy, describeAmount, serverClock, expiry */
'use strict';

const MODES = { on: 'On', shadow: 'Dry run', off: 'Off' };

const COUNTED_BY = { ip: 'IP address', token: 'user', bearer: 'bearer token', key: 'key' };

const UNITS_MS = { day: 86_400_000, hour: 3_600_000, minute: 60_000, second: 1000, millisecond: 1 };

const count = (number) => number.toLocaleString('en');

const inUnit = (number, unit) => `${count(number)} ${unit}${number === 1 ? '' : 's'}`;

/** A rounded length of time, such as "3 hours". */
function span(ms) {
  const [unit, unitMs] = Object.entries(UNITS_MS).find(([, it]) => ms >= 1.5 * it) ?? [];
  return ms < 1500 ? '1 second' : inUnit(Math.round(ms / unitMs), unit);
}

/** An exact length of time, to follow "per" or "the last": "minute", or "90 seconds". */
function windowName(ms) {
  const [unit, unitMs] = Object.entries(UNITS_MS).find(([, it]) => ms % it === 0);
  return ms === unitMs ? unit : inUnit(ms / unitMs, unit);
}

/** It takes a policy, or a change to one. */
const budgetName = ({ name, policy = name, route }) => (route ? `${policy} on ${route}` : policy);

function describePolicy({ by, algorithm, limit, burst, windowMs, period, unit = 'requests', per }) {
  const periodName = period === 'billing' ? 'billing period' : period;
  const when = algorithm === 'concurrency' ? 'at once' : `per ${periodName ?? windowName(windowMs)}`;
  const amount = limit === undefined ? 'A limit by plan' : `${count(limit)} ${unit} ${when}`;
  const apart = { route: ' and route', url: ' and URL' }[per] ?? '';
  return `${amount}${burst ? `, in bursts of ${count(burst)},` : ''} for each ${COUNTED_BY[by]}${apart}`;
}

const describeAmount = ({ limit, factor }) => (factor === undefined ? count(limit) : `× ${count(factor)}`);

/** The time of the server's last answer. A browser's own clock may be wrong. */
const serverClock = { nowMs: Date.now() };

/** When a change ends: the time left, and the local date and time. */
function expiry({ expiresAt }) {
  if (!expiresAt) return undefined;
  const date = new Date(expiresAt);
  return {
    left: `in ${span(date - serverClock.nowMs)}`,
    at: date.toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' }),
  };
}

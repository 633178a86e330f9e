import { coded, type Coded } from '../../core/codes.js';
import type { Enforcement } from '../switches.js';
import type { SwitchState } from './state.js';
import type { Annotated, LimitEntry } from './entries.js';

const EFFECTS: Record<Enforcement, string> = {
  on: "enforcement is 'on'",
  shadow: "enforcement is 'shadow', a dry run in which no limit refuses a request",
  off: "enforcement is 'off', so nothing is limited",
};

function termsOf({ expiresAt, note }: Annotated): string {
  const expiry = expiresAt ? `until ${expiresAt.toISOString()}` : 'with no expiry';
  return note === undefined ? `(${expiry})` : `(${expiry}; note: ${JSON.stringify(note)})`;
}

function describeLimit(entry: LimitEntry): string {
  const { policy, route, limit, factor } = entry;
  const amount = factor === undefined ? limit : `${factor} times the usual`;
  return `the limit of policy '${policy}'${route ? ` on ${route}` : ''} is ${amount} ${termsOf(entry)}`;
}

/** What an operator may have forgotten: the switches and limits in the store, and a configuration that does not enforce. */
export function startupWarningOf(state: SwitchState, configured: Enforcement): Coded | undefined {
  const { enforcement, maintenance, limits } = state;
  const isSwitched = enforcement.everywhere && enforcement.mode !== configured;
  const stored = [
    ...(isSwitched ? [`${EFFECTS[enforcement.mode]} ${termsOf(enforcement)}`] : []),
    ...(maintenance.everywhere && maintenance.on ? [`maintenance is on ${termsOf(maintenance)}`] : []),
    ...limits.map(describeLimit),
  ];
  const sentences = [
    configured !== 'on' &&
      enforcement.mode === configured &&
      `In the configuration, ${EFFECTS[configured]}. Set it to 'on' to enforce limits.`,
    stored.length > 0 &&
      `The store has changes that override the configuration: ${stored.join('; ')}. ` +
        'Undo a switch by setting it again with { everywhere: true }, and a limit with clearLimit().',
  ];
  const text = sentences.filter(Boolean).join(' ');
  if (text === '') return undefined;
  return stored.length > 0 ? coded('RL_STORED_CHANGES', text) : coded('RL_NOT_ENFORCED', text);
}

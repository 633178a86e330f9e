import { coded } from '../../core/codes.js';
import { atOnce } from '../../core/maybe-promise.js';
import { readChoice } from '../../core/validation.js';
import type { Call } from '../../pipeline/call.js';
import { PRIORITIES, type Priority } from '../../policy/priority.js';
import type { CapacitySettings } from './options.js';

/** What the app's function says of a request, or else its route's priority. */
export function priorityOf(call: Call, { priority }: CapacitySettings): Priority {
  try {
    const given = atOnce(priority?.(call.request), 'It', 'a priority');
    if (given) return readChoice(given, 'Its result', PRIORITIES);
  } catch (error) {
    call.host.limiter.notices.failure(
      coded('RL_CALLBACK_FAILED', "capacity.priority failed, so requests keep their route's priority"),
      error,
    );
  }
  return call.route.priority;
}

import { appended } from '../../core/arrays.js';
import { coded } from '../../core/codes.js';
import { detach } from '../../core/detach.js';
import type { AnyRequest } from '../../core/http.js';
import type { Notices } from '../../core/log.js';
import { atOnce } from '../../core/maybe-promise.js';
import { configError } from '../../core/validation.js';
import { CallState } from '../../pipeline/call-state.js';
import type { Call } from '../../pipeline/call.js';
import type { Client } from './tally.js';

export type LabelFunction = (request: AnyRequest) => string | number | null | undefined;

const MAX_LENGTH = 100;

/** Asks the app for the names of the busiest clients. It does so after authentication, even for a policy by IP address. */
export class Labels {
  private readonly unnamed = new CallState<readonly Client[]>();

  constructor(
    private readonly label: LabelFunction,
    private readonly notices: Notices,
  ) {}

  request(call: Call, client: Client): void {
    this.unnamed.set(call, appended(this.unnamed.get(call) ?? [], client));
  }

  readonly step = (call: Call): void => {
    const clients = this.unnamed.get(call);
    if (clients === undefined) return;
    try {
      const label = this.labelOf(call.request);
      for (const client of clients) client.label ??= label;
    } catch (error) {
      this.notices.failure(
        coded(
          'RL_CALLBACK_FAILED',
          'The label function failed, so traffic() shows that client without a label',
        ),
        error,
      );
    }
  };

  private labelOf(request: AnyRequest): string | undefined {
    const label = atOnce(this.label(request), 'It', 'a string');
    if (label === undefined || label === null || label === '') return undefined;
    if (typeof label === 'object')
      throw configError('RL_CALLBACK_FAILED', 'It returned an object. It must return a string.');
    const cut = String(label).slice(0, MAX_LENGTH);
    // The cut must not leave half of a surrogate pair.
    return detach(cut.replace(/[\ud800-\udbff]$/, ''));
  }
}

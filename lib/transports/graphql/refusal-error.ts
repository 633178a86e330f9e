import { messageOfStatus, type RefusalResponse } from '../../contracts/respond.js';

/** What a GraphQL server shows of a refusal, in its list of errors. */
export const errorPropertiesOf = ({
  refusal,
  body,
}: Pick<RefusalResponse, 'refusal' | 'body'>): { message: string; extensions: Record<string, unknown> } => ({
  message: messageOfStatus(refusal.status),
  extensions: {
    code: refusal.kind === 'outage' ? 'SERVICE_UNAVAILABLE' : 'RATE_LIMITED',
    status: refusal.status,
    retryAfterSeconds: refusal.retryAfterSeconds,
    policies: refusal.kind === 'outage' ? [] : refusal.violated.map(({ policy }) => policy),
    ...(refusal.kind !== 'outage' && !refusal.waitHelps && { retryable: false }),
    response: body,
  },
});

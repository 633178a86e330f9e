import { peekJson } from './peek-json.js';
import { isSpent, readLimits, slowestResetMs } from './readings.js';
import { isCached, readRetryAfterMs } from './time.js';

/** `quota` and `ban` (429) are about this caller, `outage` (503) is about the service. */
export type RefusalKind = 'quota' | 'ban' | 'outage';

/** A 429 or a 503, whichever contract it came in. What the server did not say is `undefined`. */
export interface Refusal {
  readonly kind: RefusalKind;
  readonly status: 429 | 503;
  /** The scoped contract's `scope`, such as `ip` or `token`. */
  readonly scope: string | undefined;
  /** The names of the policies that refused: `violated-policies`, the scope, or the spent ones in `RateLimit`. */
  readonly policies: readonly string[];
  /** The limit that was reached, per the policy's own window. */
  readonly limit: number | undefined;
  /** The wait that the server asked for. */
  readonly retryAfterMs: number | undefined;
  /** The server's explanation, for people. */
  readonly message: string | undefined;
}

const BAN_TYPE = 'https://iana.org/assignments/http-problem-types#abnormal-usage-detected';

/**
 * Reads a 429 or a 503 in the scoped (current or retired), Laravel or IETF contract. Any other status gives
 * `undefined`. It never rejects, and the response's body stays readable.
 */
export async function parseRefusal(response: Response): Promise<Refusal | undefined> {
  const { status, headers } = response;
  if (status !== 429 && status !== 503) return undefined;

  const body = members(await peekJson(response));
  // The retired scoped form has a string in `detail`, and the other members beside it.
  const scoped = { ...body, ...members(body.detail) };
  const scope = text(scoped.scope);
  const spent = readLimits(headers).filter(isSpent);
  const bodyWaitSeconds = isCached(headers) ? undefined : amount(scoped.retry_after_seconds);
  const retryAfterMs =
    readRetryAfterMs(headers) ??
    (bodyWaitSeconds === undefined ? slowestResetMs(spent) : bodyWaitSeconds * 1000);
  const message = text(scoped.message) ?? text(body.detail) ?? text(body.title);
  const violated = texts(body['violated-policies']);

  // An outage reaches no limit, whatever the scoped body has in its place.
  if (status === 503) {
    return {
      kind: 'outage',
      status,
      scope,
      policies: violated ?? [],
      limit: undefined,
      retryAfterMs,
      message,
    };
  }
  const slowest = spent.toSorted((a, b) => (b.resetMs ?? 0) - (a.resetMs ?? 0))[0];
  return {
    kind: body.type === BAN_TYPE ? 'ban' : 'quota',
    status,
    scope,
    policies: violated ?? (scope === undefined ? spent.flatMap(({ name }) => name ?? []) : [scope]),
    limit: amount(scoped.limit) ?? amount(scoped.limit_rpm) ?? slowest?.limit,
    retryAfterMs,
    message,
  };
}

function members(value: unknown): Record<string, unknown> {
  return typeof value === 'object' && value !== null ? (value as Record<string, unknown>) : {};
}

function text(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function texts(value: unknown): string[] | undefined {
  return Array.isArray(value) ? value.filter((item) => typeof item === 'string') : undefined;
}

function amount(value: unknown): number | undefined {
  return typeof value === 'number' && Number.isFinite(value) && value >= 0 ? value : undefined;
}

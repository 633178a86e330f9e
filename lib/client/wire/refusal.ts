import { peekJson } from './peek-json.js';
import { isSpent, readLimits } from './readings.js';
import { isCached, parseDurationMs, wholeMs } from './values.js';
import { chooseWaitMs, isFinal, readRetryAfterMs, refusalResetMs, spentResetMs } from './waits.js';

/** `quota` and `ban` (429, 403) concern this client, and `outage` (503, 529) concerns the whole service. */
export type RefusalKind = 'quota' | 'ban' | 'outage';

/** A rate-limit or outage response from any API, in one format. What the server did not say is `undefined`. */
export interface Refusal {
  readonly kind: RefusalKind;
  readonly status: 403 | 429 | 503 | 529;
  /** The scoped contract's `scope`, such as `ip` or `token`. */
  readonly scope: string | undefined;
  /** The policies that rejected the request: `violated-policies`, the scope, or the exhausted ones in `RateLimit`. */
  readonly policies: readonly string[];
  /** The limit that was reached, per the policy's own window. */
  readonly limit: number | undefined;
  /** The delay that the server asked for. */
  readonly retryAfterMs: number | undefined;
  /** `true` if the server says that retrying will not help, as when the request's cost exceeds the whole limit. */
  readonly isFinal?: true | undefined;
  /** The server's human-readable explanation. */
  readonly message: string | undefined;
}

const BAN_TYPE = 'https://iana.org/assignments/http-problem-types#abnormal-usage-detected';

/** GitHub tells this limit from a missing permission only in words, and asks for a minute if it names no wait. */
const SECONDARY_LIMIT = /\bsecondary rate limit/i;
const SECONDARY_WAIT_MS = 60_000;

/**
 * Parses a 429, a 503, a 529, or a 403 that reports a rate limit. Returns `undefined` for any other response. It
 * never rejects, and the response body stays readable.
 */
export async function parseRefusal(response: Response): Promise<Refusal | undefined> {
  const { status, headers } = response;
  const isOutage = status === 503 || status === 529;
  if (!isOutage && status !== 429 && status !== 403) return undefined;

  const body = propertiesOf(await peekJson(response));
  const isSecondary = SECONDARY_LIMIT.test(text(body.message) ?? '');
  if (status === 403 && !isSecondary && !namesWait(headers)) return undefined;

  const error = propertiesOf(body.error);
  // The retired scoped form has a string in `detail`, and the other properties beside it.
  const scoped = { ...body, ...propertiesOf(body.detail) };
  const scope = text(scoped.scope);
  const readings = readLimits(headers);
  const retryAfterMs = chooseWaitMs([
    readRetryAfterMs(headers),
    isCached(headers) ? undefined : bodyWaitMs(scoped, error),
    isOutage ? spentResetMs(readings) : refusalResetMs(readings),
    isSecondary ? SECONDARY_WAIT_MS : undefined,
  ]);
  const message = text(scoped.message) ?? text(error.message) ?? text(body.detail) ?? text(body.title);
  const violated = texts(body['violated-policies']);
  const common = {
    status,
    scope,
    retryAfterMs,
    isFinal: scoped.retryable === false || isFinal(headers, retryAfterMs) || undefined,
    message,
  } as const;

  // An outage reaches no limit, whatever the scoped body has in its place.
  if (isOutage) return { ...common, kind: 'outage', policies: violated ?? [], limit: undefined };
  const spent = readings.filter(isSpent);
  const slowest = spent.toSorted((a, b) => (b.resetMs ?? 0) - (a.resetMs ?? 0))[0];
  return {
    ...common,
    kind: body.type === BAN_TYPE ? 'ban' : 'quota',
    policies: violated ?? (scope === undefined ? spent.flatMap(({ name }) => name ?? []) : [scope]),
    limit: amount(scoped.limit) ?? amount(scoped.limit_rpm) ?? slowest?.limit,
  };
}

/**
 * Whether a 403 is about a limit rather than a permission. Atlassian's servers put `Retry-After: 0` on what they
 * admit. Servers that name their budgets refuse with 429, so their 403 has merely taken the last unit.
 */
function namesWait(headers: Headers): boolean {
  const spent = readLimits(headers).filter(isSpent);
  return (
    Boolean(readRetryAfterMs(headers)) ||
    spent.some(({ name, resetMs }) => name === undefined && resetMs !== undefined)
  );
}

/** The scoped contract's `retry_after_seconds`, or the `retryDelay` among the details of a Google error. */
function bodyWaitMs(scoped: Record<string, unknown>, error: Record<string, unknown>): number | undefined {
  const seconds = amount(scoped.retry_after_seconds);
  if (seconds !== undefined) return wholeMs(seconds * 1000);
  const delays = Object.values(propertiesOf(error.details)).map((detail) =>
    text(propertiesOf(detail).retryDelay),
  );
  return parseDurationMs(delays.find(Boolean) ?? '');
}

function propertiesOf(value: unknown): Record<string, unknown> {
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

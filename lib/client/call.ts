import { unlessAborted } from './abort.js';

/** One call to the client, in a form that can be sent as often as `repeat` allows. */
export interface Call {
  readonly request: Request;
  /** Goes beside `request` in each attempt. It keeps what a `Request` does not, such as Node's `dispatcher`. */
  readonly init: RequestInit;
  readonly signal: AbortSignal | undefined;
  /** The caller's arguments. Node lets the signal of a `Request` abort only while that `Request` is held. */
  readonly given: readonly unknown[];
  readonly repeat: 'always' | 'if-never-left' | 'never';
}

const IDEMPOTENT_METHODS = new Set(['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE']);

/** The signal that `fetch` would follow. */
export function signalOf(
  input: string | URL | Request,
  init: RequestInit | undefined,
): AbortSignal | undefined {
  return init?.signal === undefined && input instanceof Request ? input.signal : (init?.signal ?? undefined);
}

/** Takes the arguments of `fetch`. What `fetch` would reject as invalid is rejected here, before any attempt. */
export async function prepareCall(
  input: string | URL | Request,
  init: RequestInit | undefined,
  generateIdempotencyKey: boolean,
): Promise<Call> {
  const signal = signalOf(input, init);
  signal?.throwIfAborted();

  // A Request would listen to the signal until it is collected. Only a plain init can be copied without it.
  const isPlain = init && Object.getPrototypeOf(init) === Object.prototype;
  const request = new Request(input, isPlain && init.signal ? { ...init, signal: null } : init);
  const { headers, referrer, referrerPolicy } = request;
  const idempotent = IDEMPOTENT_METHODS.has(request.method);
  if (generateIdempotencyKey && !idempotent && !headers.get('idempotency-key')) {
    headers.set('idempotency-key', crypto.randomUUID());
  }

  // Any init resets the referrer of a Request, unless it names it again.
  const properties = { ...init, headers, referrer, referrerPolicy };
  const body = await unlessAborted(replayableBody(request, init?.body), signal);
  const safe = idempotent || Boolean(headers.get('idempotency-key'));
  return {
    request,
    init: { ...properties, body },
    signal,
    given: [input, init],
    repeat: body === undefined ? 'never' : safe ? 'always' : 'if-never-left',
  };
}

/** The body as a value that cannot change between attempts, `null` for none, or `undefined` for a stream. */
async function replayableBody(request: Request, given: unknown): Promise<string | Blob | null | undefined> {
  if (typeof given === 'string' || given instanceof Blob) return given;
  if (Symbol.asyncIterator in Object(given)) return undefined;
  // The method is checked too, because not every browser has `Request.body`.
  if (request.body === null || ['GET', 'HEAD'].includes(request.method)) return null;

  // A Request does not show whether its body was made from a stream. But the Fetch standard forbids exactly
  // those bodies in no-cors mode, and checks that before it touches them.
  const noCors = { method: 'POST', mode: 'no-cors', cache: 'default', signal: null } as const;
  let copy: Request;
  try {
    copy = new Request(request, noCors);
  } catch {
    return undefined;
  }
  return copy.blob();
}

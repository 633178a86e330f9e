import type { Decision, OutageReason } from '../limiter/decision.js';

export type HeaderValues = Record<string, string>;

/** Why a request was refused, and how long the client should wait. */
export type Refusal = {
  /** The value of `Retry-After`, jitter included. */
  readonly retryAfterSeconds: number;
  /** The time of the response, in Unix milliseconds. */
  readonly nowMs: number;
} & (
  | {
      readonly kind: 'quota' | 'ban';
      readonly status: 429;
      /** False if a cost is more than its budget can ever hold. */
      readonly waitHelps: boolean;
      /** The violated policy with the longest wait. One that the request can never pass takes precedence. */
      readonly decision: Decision;
      readonly violated: readonly Decision[];
    }
  | { readonly kind: 'outage'; readonly status: 503; readonly reason: OutageReason }
);

export interface HeaderDescription {
  readonly description: string;
  readonly type: 'integer' | 'string';
  /** Set if only a 429 has it. */
  readonly refusalOnly?: boolean;
}

/**
 * The response format: pure functions that build the headers and the body. The limiter itself adds the status, `Retry-After`,
 * `Cache-Control: no-store` and `X-Should-Retry`.
 */
export interface Contract {
  /** The headers of any response. It is called after each stage with all decisions so far, at least one. */
  headers(decisions: readonly Decision[]): HeaderValues;
  /** The JSON body of a 429 or a 503, and any headers that only those have. */
  refuse(refusal: Refusal): { body: object; headers?: HeaderValues };
  /** Called at startup. Throws if a policy has a name that this format cannot send. */
  checkPolicies?(names: readonly string[]): void;
  /** Whether a random delay is added to the `Retry-After` of a 429. A 503 always has one. */
  readonly jitter?: boolean;
  /** For the OpenAPI document: the headers by name, and a JSON Schema of the body. */
  readonly openApi?: { readonly headers: Readonly<Record<string, HeaderDescription>>; readonly body: object };
}

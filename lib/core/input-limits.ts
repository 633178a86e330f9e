/**
 * A client's input exceeds one of the limiter's limits. It is a response to the client, in the shape of
 * `http-errors`, so it has no `RL_` code.
 */
export class InputLimitError extends Error {
  override readonly name = 'InputLimitError';
  readonly status = 400;
  readonly statusCode = 400;
  readonly expose = true;
  /** For a GraphQL server. */
  readonly extensions = { code: 'BAD_REQUEST' };
}

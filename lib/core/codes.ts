/** Names the cause of a warning or an error. Each code has an entry in `docs/troubleshooting.md`. */
export type Code = `RL_${Uppercase<string>}`;

/** The text of a warning or an error. It starts with its code, so that people can search for it. */
export type Coded = `${Code}: ${string}`;

export const coded = (code: Code, text: string): Coded => `${code}: ${text}`;

const LEADING_CODE = /^(RL_[A-Z_]+): /;

export const codeOf = (message: string): Code | undefined =>
  LEADING_CODE.exec(message)?.[1] as Code | undefined;

export const withoutCode = (message: string): string => message.replace(LEADING_CODE, '');

/** An error that reaches the app and needs no class of its own. */
export class CodedError extends Error {
  constructor(
    readonly code: Code,
    text: string,
    options?: ErrorOptions,
  ) {
    super(coded(code, text), options);
  }
}

/** An error that never reaches the app. It is caught, and its message is quoted as the cause in a coded one. */
export class InternalError extends Error {}

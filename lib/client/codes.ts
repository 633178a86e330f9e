/** Names the cause of an error. Each code has an entry in `docs/troubleshooting.md`. */
type Code = `RL_${Uppercase<string>}`;

/** A message starts with its code, so that people can search for it. */
export const coded = (code: Code, text: string): string => `${code}: ${text}`;

const withCode = <E extends Error>(error: E, code: Code): E =>
  Object.defineProperty(error, 'code', { value: code, enumerable: true, writable: true, configurable: true });

/* eslint-disable no-restricted-syntax -- These have the classes that `fetch` uses for the same failures. */
export const typeError = (code: Code, text: string): TypeError =>
  withCode(new TypeError(coded(code, text)), code);

export const timeoutError = (code: Code, text: string): DOMException =>
  withCode(new DOMException(coded(code, text), 'TimeoutError'), code);

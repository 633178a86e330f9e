import { type Coded, withoutCode } from './codes.js';

/** Where the limiter writes its few log lines. Every warning and error starts with a code. */
export interface Log {
  log(message: string): void;
  warn(message: Coded): void;
  error(message: Coded): void;
}

/**
 * An error's message, to quote as the cause in another message, which has its own code. The error itself is never
 * logged, because the objects that database clients throw can hold the password.
 */
export function messageOf(error: unknown): string {
  try {
    return error instanceof Error ? withoutCode(error.message || error.name) : String(error);
  } catch {
    return 'a value that cannot be converted to a string';
  }
}

/** Logs each message once, however many requests cause it. */
export class Notices {
  private readonly said = new Set<string>();

  constructor(private readonly log: Log) {}

  /** `topic` stands for a message whose text varies. */
  warn(message: Coded, topic: string = message): void {
    if (this.isNew(topic)) this.log.warn(message);
  }

  error(message: Coded, topic: string = message): void {
    if (this.isNew(topic)) this.log.error(message);
  }

  /** Reports a `problem` with the first error that caused it. */
  failure(problem: Coded, error: unknown): void {
    this.error(`${problem}: ${messageOf(error)}`, problem);
  }

  private isNew(topic: string): boolean {
    if (this.said.has(topic)) return false;
    this.said.add(topic);
    return true;
  }
}

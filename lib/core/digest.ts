import { hash } from 'node:crypto';

/** A fixed-length substitute for a string that is secret or unbounded: a prefix of its SHA-256, in base64url. */
export function digest(text: string, length = 22): string {
  return hash('sha256', text, 'base64url').slice(0, length);
}

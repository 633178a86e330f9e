import { hash } from 'node:crypto';

/** A stand-in of fixed length for a text that is secret or unbounded: the start of its SHA-256, in base64url. */
export function digest(text: string, length = 22): string {
  return hash('sha256', text, 'base64url').slice(0, length);
}

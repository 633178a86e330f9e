import { inBackground } from './background.js';
import { detach } from './detach.js';
import { digest } from './digest.js';
import { HashIndex, hashOf } from './hash-index.js';

const MAX_ENTRIES = 125_000;
const MAX_LENGTH = 128;
const KEEP_MS = 60_000;

/**
 * The digests of the identifiers seen in the last minute. Amid the other work of a request, with its code
 * out of the processor's caches, one SHA-256 costs more than the rest of the limiter.
 */
export class DigestCache {
  private index = new HashIndex(MAX_ENTRIES);
  /** Each identifier, and then its digest. */
  private texts: string[] = [];
  private timer: NodeJS.Timeout | undefined;

  get size(): number {
    return this.texts.length / 2;
  }

  of(text: string): string {
    if (text.length > MAX_LENGTH) return digest(text);
    const hash = hashOf(text);
    for (let skip = 0; ; skip++) {
      const row = this.index.find(hash, skip);
      if (row < 0) return this.add(text, hash);
      if (this.texts[2 * row] === text) return this.texts[2 * row + 1]!;
    }
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.index = new HashIndex(MAX_ENTRIES);
    this.texts = [];
  }

  private add(text: string, hash: number): string {
    if (this.size >= MAX_ENTRIES) return digest(text);
    const result = detach(digest(text));
    this.index.add(hash, this.size);
    this.texts.push(detach(text), result);
    this.timer ??= inBackground(() => setTimeout(() => this.clear(), KEEP_MS).unref());
    return result;
  }
}

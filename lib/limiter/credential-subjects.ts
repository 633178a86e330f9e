import { DigestCache } from '../core/digest-cache.js';
import { digest } from '../core/digest.js';
import type { PolicyHit } from './store.js';

/** A longer id is hashed, so that a bucket's size has a bound. */
const MAX_KEPT_LENGTH = 64;
/** Starts each hash among the kept ids. An id that starts with it is hashed, so that none can pass for a hash. */
const HASH_MARK = '#';

/**
 * The subjects of policies that count by credential. A store gets their hashes, unless nothing outside the limiter
 * can reach it. It then gets short ids as they are, which saves a decision in memory a fifth of its time.
 */
export class CredentialSubjects {
  /** Only for authenticated ids: bearer values are secret, and a caller can make up keys. */
  private readonly digests = new DigestCache();

  /** Only a contract can read the subject of an admitted hit, and `showsAdmitted` says whether it may. */
  constructor(
    private readonly keepsIds: boolean,
    private readonly showsAdmitted: boolean,
  ) {}

  ofId(id: string): string {
    if (!this.keepsIds) return this.digests.of(id);
    return id.length <= MAX_KEPT_LENGTH && id[0] !== HASH_MARK ? id : HASH_MARK + this.digests.of(id);
  }

  /** For a text that stands in for an id or a key, and may be secret. */
  ofStandIn(text: string): string {
    return this.keepsIds ? HASH_MARK + digest(text) : digest(text);
  }

  /** A hit's subject as it may be seen outside the limiter. That is the same on every store. */
  shown({ budget, subject }: PolicyHit, isAdmitted: boolean): string {
    if (!this.keepsIds) return subject;
    if (isAdmitted && !this.showsAdmitted) return '';
    if (subject[0] === HASH_MARK) return subject.slice(1);
    return budget.by === 'token' ? this.digests.of(subject) : subject;
  }

  close(): void {
    this.digests.clear();
  }
}

import { BucketModel, LogModel, QuotaModel, SlotsModel } from './meter-models.js';

/** The rules of a store in their plainest form: lists of everything that ever happened, searched each time. */
export class ReferenceModel {
  /** A model of each bucket, with the hit that began it. */
  buckets = [];
  strikes = [];
  bans = [];
  overrides = [];

  #inPartition = (hit) => (it) => sameSubject(hit)(it) && it.partition === hit.partition;

  #inBucket = (hit) => (it) => this.#inPartition(hit)(it) && it.period?.startMs === hit.period?.startMs;

  #underBan = (hit) => (hit.budget.ban?.perBucket ? this.#inPartition(hit) : sameSubject(hit));

  #bucket(hit) {
    if (!this.buckets.some(this.#inBucket(hit)))
      this.buckets.push({ ...hit, model: new MODELS[hit.budget.meter ?? 'log']() });
    return this.buckets.find(this.#inBucket(hit)).model;
  }

  #terms = (hit, now) => ({ ...hit, windowMs: hit.budget.windowMs, limit: this.#limit(hit, now), now });

  #limit(hit, now) {
    const override = this.overrides.findLast(sameSubject(hit));
    return override?.until > now ? override.limit : hit.limit;
  }

  #overrideLeft(hit, now) {
    const { until } = this.overrides.findLast(sameSubject(hit)) ?? {};
    return this.#limit(hit, now) !== hit.limit && until < Infinity ? until - now : undefined;
  }

  #banLeft(hit, now) {
    return Math.max(0, ...this.bans.filter(this.#underBan(hit)).map(({ until }) => until - now));
  }

  decide(hits, now, spending) {
    const verdicts = hits.map((hit) => {
      if (this.#banLeft(hit, now) > 0) return 'banned';
      const [bucket, terms] = [this.#bucket(hit), this.#terms(hit, now)];
      return bucket.used(terms) + hit.cost > bucket.size(terms) ? 'refused' : 'admitted';
    });
    const allowed = spending && hits.every((hit, at) => hit.shadow || verdicts[at] === 'admitted');

    return hits.map((hit, at) => {
      const { windowMs, ban } = hit.budget;
      const [bucket, terms] = [this.#bucket(hit), this.#terms(hit, now)];
      const { limit } = terms;
      const overrideLeftMs = this.#overrideLeft(hit, now);
      const size = bucket.size(terms);
      let verdict = verdicts[at];
      let receipt;
      if (verdict === 'admitted' && allowed) receipt = { hit, bucket, entry: bucket.spend(terms) };
      if (verdict === 'refused' && ban && spending) {
        this.strikes.push({ ...hit, date: now });
        const recent = this.strikes.filter(this.#underBan(hit)).filter(({ date }) => date + windowMs > now);
        if (recent.length >= ban.afterRefusals) {
          this.strikes = without(this.strikes, this.#underBan(hit));
          this.bans.push({ ...hit, until: now + ban.forMs });
          if (ban.perBucket) this.buckets = without(this.buckets, this.#inBucket(hit));
          verdict = 'newly-banned';
        }
      }

      let retryAfterMs = verdict === 'admitted' ? 0 : waitUnder(bucket, terms);
      const ownTerms = { ...terms, limit: hit.limit };
      const outlastsOverride =
        retryAfterMs > 0 &&
        overrideLeftMs !== undefined &&
        holds(bucket, ownTerms) &&
        (retryAfterMs >= overrideLeftMs || !holds(bucket, terms));
      if (outlastsOverride) retryAfterMs = Math.max(overrideLeftMs, waitUnder(bucket, ownTerms));
      if (verdict.endsWith('banned')) {
        if (this.#banLeft(hit, now) >= overrideLeftMs && holds(bucket, ownTerms))
          retryAfterMs = waitUnder(bucket, ownTerms);
        const shutOutMs = holds(bucket, ownTerms) && !holds(bucket, terms) ? (overrideLeftMs ?? 0) : 0;
        retryAfterMs = Math.max(ban.perBucket ? shutOutMs : retryAfterMs, this.#banLeft(hit, now));
        return { verdict, limit, overrideLeftMs, remaining: 0, retryAfterMs, resetMs: retryAfterMs, receipt };
      }
      const remaining = Math.max(0, size - bucket.used(terms));
      const growsInMs =
        remaining >= size ? bucket.idleWait(terms) : bucket.waitUntil(terms, size - remaining - 1);
      const growsOnlyAfter = outlastsOverride && (limit === 0 || growsInMs >= overrideLeftMs);
      return {
        verdict,
        limit,
        overrideLeftMs,
        remaining,
        retryAfterMs,
        resetMs: growsOnlyAfter ? retryAfterMs : Math.min(growsInMs, retryAfterMs || Infinity),
        receipt,
      };
    });
  }

  correct({ hit, bucket, entry }, units, now) {
    bucket.correct(this.#terms(hit, now), entry, units);
  }

  reset(hit) {
    this.buckets = without(this.buckets, this.#inBucket(hit));
    this.strikes = without(this.strikes, this.#underBan(hit));
    this.bans = without(this.bans, this.#underBan(hit));
  }

  override(hit, override, now) {
    this.overrides.push({
      ...hit,
      limit: override?.limit,
      until: override ? now + (override.expiresInMs ?? Infinity) : 0,
    });
  }
}

function waitUnder(bucket, terms) {
  const size = bucket.size(terms);
  if (bucket.used(terms) + terms.cost <= size) return 0;
  return terms.cost > size ? bucket.idleWait(terms) : bucket.waitUntil(terms, size - terms.cost);
}

const holds = (bucket, terms) => terms.limit > 0 && terms.cost <= bucket.size(terms);

const MODELS = { log: LogModel, quota: QuotaModel, bucket: BucketModel, concurrency: SlotsModel };
const sameSubject = (hit) => (it) => it.budget.id === hit.budget.id && it.subject === hit.subject;
const without = (list, isGone) => list.filter((it) => !isGone(it));

// The numbers by which the script and its callers understand each other.
export const OPCODES = {
  take: 1,
  peek: 2,
  correct: 3,
  override: 4,
  reset: 5,
  note: 6,
  renew: 7,
  addUsage: 8,
  undo: 9,
  correctBucket: 10,
} as const;

/** What a call holds: operations on distinct keys, or on keys that may come twice, or one hit of a kind. */
export const SHAPES = { distinct: 0, repeating: 1, loneLog: 2, loneQuota: 3 } as const;

/** The sliding log is 0. */
export const METER_CODES = { quota: 1, bucket: 2, concurrency: 3 } as const;

/** In the order of the script's verdict codes. */
export const VERDICTS = ['admitted', 'refused', 'newly-banned', 'banned'] as const;

export const codeOf = (verdict: (typeof VERDICTS)[number]): number => VERDICTS.indexOf(verdict);

/** The arguments of each hit, in a stage of sliding logs and in any other. */
export const [LOG_HIT_ARGS, METER_HIT_ARGS] = [7, 9];

// From the turns of a process to what a variant adds to a request, and from several processes to a confidence interval.

/** The share of the differences, at each end, that counts as no more than the last one inside it. */
const WINSORISED = 0.05;
/** The 97.5th percentile of Student's t, from one degree of freedom on. With more, the last errs on the wide side. */
const STUDENT = [12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26];

export const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

/** V8's background threads mark the heap and compile code in bursts, which fall on any turn. */
function winsorisedMean(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const rank = Math.floor(WINSORISED * values.length);
  return mean(values.map((value) => Math.min(Math.max(value, sorted[rank]), sorted.at(-1 - rank))));
}

const hasNoCollection = ({ bytes }) => bytes > 0;

/** The CPU time of a request in the baseline: its own, and its share of the collections in all turns. */
export function baselineOf(rounds) {
  const turns = rounds.flatMap(Object.values);
  const microsOf = (some) => some.map(({ micros }) => micros);
  const collectionMicros = mean(microsOf(turns)) - winsorisedMean(microsOf(turns.filter(hasNoCollection)));
  const own = rounds.map(({ baseline }) => baseline).filter(hasNoCollection);
  return {
    micros: winsorisedMean(microsOf(own)) + collectionMicros,
    microsPerByte: collectionMicros / mean(own.map(({ bytes }) => bytes)),
  };
}

/**
 * What a variant adds to the baseline's CPU time. A collection takes longer than a turn, and falls on one by
 * chance. So turns without one are compared, and a variant pays for collections by the bytes that it allocates.
 */
export function addedMicros(rounds, variant) {
  const { microsPerByte } = baselineOf(rounds);
  const differences = rounds
    .map((round) => [round[variant], round.baseline])
    .filter((pair) => pair.every(hasNoCollection))
    .map(([on, off]) => on.micros - off.micros + microsPerByte * (on.bytes - off.bytes));
  return winsorisedMean(differences);
}

/** The half-width of the 95% confidence interval of the mean of independent values. */
export function marginOf(values) {
  const [centre, freedom] = [mean(values), values.length - 1];
  const variance = values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / freedom;
  return (STUDENT[freedom - 1] ?? STUDENT.at(-1)) * Math.sqrt(variance / values.length);
}

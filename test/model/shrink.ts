const OPTIONAL = new Set([
  ...['logins', 'capacity', 'exemptions', 'cors', 'own', 'apply', 'skip', 'cost'],
  ...['plans', 'per', 'shadow', 'countIf', 'ban', 'blockMs', 'onlyWhereNamed'],
  ...['token', 'tenant', 'isPaying', 'isInternal', 'isBrowser', 'isMalformed', 'middleware', 'ending'],
  'isCrossSite',
]);

/** Each copy of the value that lacks one item of a list, or one optional property. */
function* simplifications(value) {
  if (typeof value !== 'object') return;
  const isList = Array.isArray(value);
  for (const [key, inner] of Object.entries(value)) {
    const put = (next) => (isList ? value.with(Number(key), next) : { ...value, [key]: next });
    if (isList) yield value.toSpliced(Number(key), 1);
    else if (inner !== undefined && OPTIONAL.has(key)) yield put(undefined);
    if (key !== 'subjects') for (const next of simplifications(inner)) yield put(next);
  }
}

/** Looks for a smaller scenario that still `fails`, until the time is up. */
export async function shrink(scenario, fails, timeMs) {
  const deadline = Date.now() + timeMs;
  async function accept(candidate) {
    const isAccepted = Date.now() < deadline && (await fails(candidate));
    if (isAccepted) scenario = candidate;
    return isAccepted;
  }

  for (const size of [64, 32, 16, 8, 4, 2, 1, 1]) {
    for (let start = scenario.steps.length - size; start >= 0; start -= size)
      await accept({ ...scenario, steps: scenario.steps.toSpliced(start, size) });
  }
  for (let index = 0; Date.now() < deadline;) {
    const candidate = [...simplifications(scenario)][index];
    if (!candidate) break;
    if (!(await accept(candidate))) index++;
  }
  return scenario;
}

const MONTHS = ['Jan', 'Feb', 'Mar', 'Apr', 'May', 'Jun', 'Jul', 'Aug', 'Sep', 'Oct', 'Nov', 'Dec'];
const MONTH = `(?<month>${MONTHS.join('|')})`;
const TIME = String.raw`(?<hour>[01]\d|2[0-3]):(?<minute>[0-5]\d):(?<second>[0-5]\d|60)`;

/** RFC 9110 §5.6.7. `Date.parse` will not do: it reads the third form as local time, and accepts `-1`. */
const DATE_FORMS = [
  String.raw`[A-Z][a-z]{2}, (?<day>\d\d) ${MONTH} (?<year>\d{4}) ${TIME} GMT`,
  String.raw`[A-Z][a-z]{2,5}day, (?<day>\d\d)-${MONTH}-(?<year>\d\d) ${TIME} GMT`,
  String.raw`[A-Z][a-z]{2} ${MONTH} (?<day>[ \d]\d) ${TIME} (?<year>\d{4})`,
].map((form) => new RegExp(`^${form}$`));

/** Unix time in seconds passed this in 2001; as a delay it would be 31 years. */
const SMALLEST_UNIX_SECONDS = 1e9;

/** The value of a field that holds digits and nothing else. */
export function wholeNumber(field: string | null): number | undefined {
  return field !== null && /^\d+$/.test(field) ? Math.min(Number(field), Number.MAX_SAFE_INTEGER) : undefined;
}

/** Whether the response came from a cache, so that what it says about limits is out of date. */
export function isCached(headers: Headers): boolean {
  return (wholeNumber(headers.get('age')) ?? 0) > 0;
}

/** The wait that `Retry-After` asks for, as seconds or as a date. */
export function readRetryAfterMs(headers: Headers): number | undefined {
  if (isCached(headers)) return undefined;
  const field = headers.get('retry-after');
  const seconds = wholeNumber(field);
  if (seconds !== undefined) return seconds * 1000;
  const date = parseHttpDate(field);
  return date === undefined ? undefined : msUntil(date, headers);
}

/** The wait in an `X-RateLimit-Reset`: servers send a delay in seconds, or Unix time in seconds or milliseconds. */
export function readResetMs(headers: Headers, name: string): number | undefined {
  const field = headers.get(name);
  if (field === null || !/^\d{1,15}(\.\d+)?$/.test(field)) return undefined;
  const value = Number(field);
  if (value < SMALLEST_UNIX_SECONDS) return value * 1000;
  return msUntil(value < SMALLEST_UNIX_SECONDS * 1000 ? value * 1000 : value, headers);
}

/** Measures on the server's clock where it is shown, so that a wrong clock here cannot shorten a wait. */
function msUntil(unixMs: number, headers: Headers): number {
  return Math.max(0, unixMs - (parseHttpDate(headers.get('date')) ?? Date.now()));
}

function parseHttpDate(field: string | null): number | undefined {
  const parts = DATE_FORMS.map((form) => form.exec(field ?? '')?.groups).find(Boolean);
  if (!parts) return undefined;
  const year = parts.year?.length === 2 ? fullYear(Number(parts.year)) : Number(parts.year);
  const midnight = new Date(Date.UTC(year, MONTHS.indexOf(parts.month ?? ''), Number(parts.day)));
  if (midnight.getUTCDate() !== Number(parts.day)) return undefined;
  return midnight.setUTCHours(Number(parts.hour), Number(parts.minute), Number(parts.second));
}

/** The latest year that ends in these digits and is at most 50 years away. */
function fullYear(lastTwoDigits: number): number {
  const latest = new Date().getUTCFullYear() + 50;
  return latest - ((latest - lastTwoDigits) % 100);
}

/** A number, or eight characters or more with a digit among them: a UUID, a hash, `cus_9s6XKzkN`. */
const IDENTIFIER = /^\d+$|^(?=.*\d).{8,}$/;
const MAX_PATH_LENGTH = 256;

/** A guess at the server's route: `/v1/orders/42` becomes `/v1/orders/:id GET`. The path leads, so keys share prefixes. */
export function routeKey(method: string, pathname: string): string {
  const segments = pathname.split('/').map((segment) => (IDENTIFIER.test(segment) ? ':id' : segment));
  return `${segments.join('/').slice(0, MAX_PATH_LENGTH)} ${method}`;
}

/** The deepest directory that holds both keys, with its closing slash. */
export function commonDirectory(a: string, b: string): string {
  let same = 0;
  while (same < a.length && a[same] === b[same]) same += 1;
  return a.slice(0, a.lastIndexOf('/', same - 1) + 1);
}

/** A number, or eight characters or more with a digit among them: a UUID, a hash, `cus_9s6XKzkN`. */
const IDENTIFIER = /^\d+$|^(?=.*\d).{8,}$/;
const MAX_PATH_LENGTH = 256;

/** An approximation of the server's route: `/v1/orders/42` becomes `GET /v1/orders/:id`. */
export function routeKey(method: string, pathname: string): string {
  const segments = pathname.split('/').map((segment) => (IDENTIFIER.test(segment) ? ':id' : segment));
  return `${method} ${segments.join('/').slice(0, MAX_PATH_LENGTH)}`;
}

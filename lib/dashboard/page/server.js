/* exported ServerError, ask */
'use strict';

const TIMEOUT_MS = 15_000;

class ServerError extends Error {
  /** `isSignedOut`: asking again would only count as another failure to authenticate. */
  constructor(message, { status, isSignedOut = false } = {}) {
    super(message);
    Object.assign(this, { status, isSignedOut });
  }
}

/** An answer that is not the dashboard's own comes from a guard, middleware or a proxy, and may have any body. */
function foreignError({ status, type, headers }) {
  if (status === 429) {
    const wait = `Try again in ${headers.get('Retry-After') ?? 'a few'} seconds.`;
    return new ServerError(`Too many failed sign-in attempts from your IP address. ${wait}`);
  }
  if (status === 401 || status === 403 || type === 'opaqueredirect') {
    const message = 'You are signed out, or lack permission. Sign in again, and reload the page.';
    return new ServerError(message, { isSignedOut: true });
  }
  return new ServerError(`The server answered with status ${status}, and not with the dashboard's data.`);
}

/** Posts a `command`, or with none gets the overview. It rejects with a `ServerError` that is fit to show. */
async function ask({ command, page }) {
  // The page's own URL, without the credentials that a link may have had in it.
  const url = new URL(location.origin + location.pathname + location.search);
  if (page) url.searchParams.set('page', page);
  const response = await fetch(url, {
    method: command ? 'POST' : 'GET',
    headers: { 'X-Rate-Limit-Dashboard': '1', ...(command && { 'Content-Type': 'application/json' }) },
    body: command && JSON.stringify(command),
    redirect: 'manual',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ServerError('The server did not answer.');
  });
  const body = await response.json().catch(() => undefined);
  if (body?.dashboardError) throw new ServerError(body.dashboardError, { status: response.status });
  if (!response.ok || !body) throw foreignError(response);
  return body;
}

import { expect, test } from '@jest/globals';
import { UseGuards } from '@nestjs/common';
import { startApp } from '../support/app.js';
import { budgetOf, controllerOf } from '../support/controllers.js';
import { repeat, statuses } from '../support/http.js';

/** An app whose guard gives each request the members that `membersOf` returns. `locals` go to the response. */
function start(membersOf) {
  const canActivate = (context) => {
    const request = context.switchToHttp().getRequest();
    const { locals, ...members } = membersOf(request);
    Object.assign(Object.assign(request, members).res.locals, locals);
    return true;
  };
  return startApp({
    controllers: [controllerOf({ 'GET /a': [UseGuards({ canActivate })] })],
    options: { policies: { token: { by: 'token', limit: 2 } } },
  });
}

const expires = '2030-01-01T00:00:00.000Z';
const jwt = `e30.${Buffer.from('{"sub":"ann"}').toString('base64url')}.signature`;
const fail = () => {
  throw new Error('No session');
};

class Session {
  #user = 'ann';
  getUserId() {
    return this.#user;
  }
}

test.each([
  ["Clerk's function", { auth: () => ({ sessionId: 's', userId: 'ann', isAuthenticated: true }) }],
  [
    "Clerk's function for a machine",
    { auth: () => ({ tokenType: 'api_key', id: 'k', subject: 'ann', userId: null }) },
  ],
  ["Clerk's object for a machine", { auth: { tokenType: 'oauth_token', id: 'oat', subject: 'ann' } }],
  ['a session beside Clerk', { auth: () => ({ userId: 'other' }), session: { userId: 'ann' } }],
  ['a session beside a function that throws', { auth: fail, oidc: { user: { sub: 'ann' } } }],
  ["Logto's context", { user: { isAuthenticated: true, claims: { sub: 'ann' } } }],
  ["SuperTokens's session", { session: new Session() }],
  ["WorkOS's session", { user: { authenticated: true, sessionId: 's', user: { id: 'ann' } } }],
  ['express-openid-connect', { oidc: { user: { sid: 's', sub: 'ann' } } }],
  ['auth0-express-api', { auth0: { client: {}, user: { sub: 'ann' } } }],
  ["Keycloak's grant", { kauth: { grant: { access_token: { content: { sub: 'ann' } } } } }],
  ["Cognito's claims", { cognito_jwt_payload: { sub: 'ann' } }],
  ["Supabase's context", { supabaseContext: { userClaims: { id: 'ann' } } }],
  ["Kinde's session", { getSessionItem() {}, session: { access_token: jwt } }],
  ["Auth.js's session with an id", { locals: { session: { user: { id: 'ann', email: 'other' }, expires } } }],
  ["Auth.js's session", { locals: { session: { user: { name: 'Ann', email: 'ann' }, expires } } }],
  ["Auth.js's session on the request", { session: { user: { email: 'ann' }, expires } }],
])('the user in %s is counted by the id', async (_name, members) => {
  const { get, limiter, logs } = await start(() => members);
  expect((await get('/a')).status).toBe(200);
  expect([(await limiter.inspect('token', 'ann')).remaining, logs]).toEqual([1, []]);
});

test.each([
  ["Clerk's function", { auth: () => ({ userId: null, sessionId: null }) }],
  ["Clerk's object", { auth: { tokenType: 'session_token', userId: null, isAuthenticated: false } }],
  ['Logto', { user: { isAuthenticated: false } }],
  ['WorkOS', { user: { authenticated: false, reason: 'no_session_cookie_provided' } }],
  ['express-openid-connect', { oidc: { user: undefined } }],
  ['auth0-express-api', { auth0: { client: {} } }],
  ['Keycloak', { kauth: {} }],
  ['Supabase', { supabaseContext: { userClaims: null } }],
  ['Kinde', { getSessionItem() {}, session: { id: 's' } }],
  ['Auth.js', { locals: { session: null } }],
  ["a session with another service's token", { session: { access_token: jwt } }],
])('a visitor has no token limit with %s', async (_name, members) => {
  const { get, logs } = await start(() => members);
  expect([budgetOf(await get('/a')), [...logs]]).toEqual([undefined, []]);
  expect(budgetOf(await get('/a', { token: 'expired' }))).toBeUndefined();
});

test.each([
  ['request.auth() throws', { auth: fail }],
  ['request.auth() rejects', { auth: async () => fail() }],
  ['request.session.getUserId() throws', { session: { getUserId: fail } }],
  ['request.session.access_token is no JWT', { getSessionItem() {}, session: { access_token: 'opaque' } }],
])('if %s, the request is served and counted by its address', async (name, members) => {
  const { get, logs } = await start(() => members);
  expect(await statuses(3, () => get('/a'))).toEqual([200, 200, 429]);
  expect((await get('/a', { from: '127.0.0.2' })).status).toBe(200);
  expect(logs).toEqual([
    expect.stringContaining(`warn: RL_NO_USER_ID: ${name.split(' ')[0]} has no stable id`),
  ]);
});

test.each([
  ["a user's id", (id) => ({ user: { id } })],
  ["a session's userId", (userId) => ({ session: { userId } })],
])('bytes as %s give each user a budget', async (_name, membersOf) => {
  const { get, limiter, logs } = await start(({ headers }) => membersOf(Buffer.from(headers.user, 'hex')));
  const users = ['ff80', 'ff80', 'fe81', 'ff80'];
  expect(await statuses(4, (n) => get('/a', { headers: { user: users[n] } }))).toEqual([200, 200, 200, 429]);
  expect([(await limiter.inspect('token', Buffer.from('fe81', 'hex'))).remaining, logs]).toEqual([1, []]);
});

test('a transient nameID gets no new budget at each login', async () => {
  const nameIDFormat = 'urn:oasis:names:tc:SAML:2.0:nameid-format:transient';
  const { get } = await start(() => ({ user: { nameID: `_${Math.random()}`, nameIDFormat } }));
  expect(await statuses(3, () => get('/a'))).toEqual([200, 200, 429]);
});

test.each(['__a0_session.0', '__Secure-authjs.session-token', 'wos-session'])(
  'the cookie %s with no user on the request gets one warning',
  async (name) => {
    const { get, logs } = await start(() => ({}));
    await repeat(2, () => get('/a', { headers: { cookie: `theme=dark; ${name}=secret` } }));
    expect(logs).toEqual([expect.stringMatching(/^warn: (?!.*secret).*session cookie.*credential option/)]);
  },
);

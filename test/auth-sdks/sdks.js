// Each SDK as an app would set it up. A case gives its `middleware`, `guard` or `setup(app)`, and `logIn(user, get)`,
// which returns the headers of a new login. One that needs a session has `onLogin`, which runs for `GET /sign-in`.
import { randomUUID } from 'node:crypto';
import { Reflector } from '@nestjs/core';
import session from 'express-session';
import { WebSocket } from 'ws';
import { jwks, port, privatePem, publicPem, tokenOf, url } from './issuer.js';

const SECRET = 'a secret of more than thirty-two characters';

const bearer = (claims, header) => (user) => ({ authorization: `Bearer ${tokenOf(user, claims, header)}` });
const tokenIn = (request) => request.headers.authorization?.split(' ')[1];
const sessions = () => session({ secret: SECRET, resave: false, saveUninitialized: false });

async function byLoginRoute(user, get) {
  const cookies = (await get(`/sign-in?${user}`)).headers.getSetCookie();
  return { cookie: cookies.map((cookie) => cookie.split(';')[0]).join('; ') };
}

/** The guard of an app whose SDK only returns the user. */
const assigning = (verify) => ({
  async canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = await verify(request);
    return true;
  },
});

const clerk = {
  publishableKey: `pk_live_${btoa('clerk.example.test$')}`,
  secretKey: 'sk_live_none',
  jwtKey: publicPem,
  apiUrl: url,
};

function clerkCookies(user) {
  const claims = { iss: 'https://clerk.example.test', sid: randomUUID(), azp: url };
  // The category by which Clerk knows a session token.
  return { cookie: `__client_uat=1; __session=${tokenOf(user, claims, { cat: 'cl_B7d4PD111AAA' })}` };
}

const realmPublicKey = publicPem.replace(/-----.*-----|\n/g, '');
const realm = { authServerUrl: url, realm: 'test', clientId: 'api', bearerOnly: true, realmPublicKey };
const keycloakLogin = bearer({ iss: `${url}/realms/test`, typ: 'Bearer' });

async function cognitoVerifier() {
  const { CognitoJwtVerifier } = await import('aws-jwt-verify');
  const verifier = CognitoJwtVerifier.create({
    userPoolId: 'eu-west-1_a',
    tokenUse: 'access',
    clientId: 'api',
  });
  verifier.cacheJwks(jwks);
  return verifier;
}

const cognitoLogin = bearer({
  iss: 'https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_a',
  token_use: 'access',
  client_id: 'api',
  username: 'someone',
});

async function startSuperTokens() {
  const { default: supertokens } = await import('supertokens-node');
  const { default: Session } = await import('supertokens-node/recipe/session/index.js');
  supertokens.init({
    telemetry: false,
    supertokens: { connectionURI: url },
    appInfo: { appName: 'test', apiDomain: url, websiteDomain: url },
    recipeList: [Session.init()],
  });
  return (user) => {
    const claims = { rsub: user, tId: 'public', sessionHandle: randomUUID(), refreshTokenHash1: 'hash' };
    return bearer(claims, { version: '5' })(user);
  };
}

// Supabase's client needs one, and Node 20 has none.
globalThis.WebSocket ??= WebSocket;

export const SDKS = {
  async '@clerk/express'() {
    const { clerkMiddleware } = await import('@clerk/express');
    return { middleware: [clerkMiddleware(clerk)], logIn: clerkCookies };
  },

  async '@clerk/fastify'() {
    const { clerkPlugin } = await import('@clerk/fastify');
    return { adapter: 'fastify', setup: (app) => app.register(clerkPlugin, clerk), logIn: clerkCookies };
  },

  async 'express-oauth2-jwt-bearer'() {
    const { auth } = await import('express-oauth2-jwt-bearer');
    return {
      middleware: [auth({ issuerBaseURL: url, audience: 'api', authRequired: false })],
      logIn: bearer(),
    };
  },

  async 'express-openid-connect'() {
    const { auth } = (await import('express-openid-connect')).default;
    const options = {
      issuerBaseURL: url,
      baseURL: url,
      clientID: 'api',
      secret: SECRET,
      authRequired: false,
    };
    return {
      middleware: [auth({ ...options, enableTelemetry: false })],
      onLogin: (request, user) => (request.appSession.id_token = tokenOf(user)),
      logIn: byLoginRoute,
    };
  },

  async 'firebase-admin'() {
    process.env.FIREBASE_AUTH_EMULATOR_HOST = `127.0.0.1:${port}`;
    const { cert, initializeApp } = await import('firebase-admin/app');
    const { getAuth } = await import('firebase-admin/auth');
    const credential = cert({ projectId: 'api', clientEmail: 'app@example.test', privateKey: privatePem });
    const auth = getAuth(initializeApp({ projectId: 'api', credential }));
    return {
      guard: assigning((request) => tokenIn(request) && auth.verifyIdToken(tokenIn(request))),
      logIn: bearer({ iss: 'https://securetoken.google.com/api' }, { alg: 'none' }),
    };
  },

  async '@supabase/server'() {
    const { withSupabase } = await import('@supabase/server/adapters/nestjs');
    const keys = { publishableKeys: { default: 'sb_publishable_a' }, secretKeys: { default: 'sb_secret_a' } };
    return { guard: withSupabase({ auth: ['user', 'none'], env: { url, jwks, ...keys } }), logIn: bearer() };
  },

  async '@supabase/supabase-js'() {
    const { auth } = (await import('@supabase/supabase-js')).createClient(url, 'anon');
    return {
      guard: assigning(async (request) => (await auth.getUser(tokenIn(request))).data.user),
      logIn: bearer(),
    };
  },

  async 'keycloak-connect'() {
    const { default: Keycloak } = await import('keycloak-connect');
    return { middleware: new Keycloak({}, realm).middleware(), logIn: keycloakLogin };
  },

  async 'nest-keycloak-connect'() {
    const { AuthGuard, KeycloakConnectModule, Public } = await import('nest-keycloak-connect');
    const options = { ...realm, secret: SECRET, tokenValidation: 'offline', useNestLogger: true };
    return {
      imports: [KeycloakConnectModule.register(options)],
      decorators: [Public(false)],
      guard: AuthGuard,
      logIn: keycloakLogin,
    };
  },

  async 'aws-jwt-verify'() {
    const verifier = await cognitoVerifier();
    return {
      guard: assigning((request) => tokenIn(request) && verifier.verify(tokenIn(request))),
      logIn: cognitoLogin,
    };
  },

  async '@nestjs-cognito/auth'() {
    const { AuthenticationGuard } = await import('@nestjs-cognito/auth');
    return { guard: new AuthenticationGuard(await cognitoVerifier(), new Reflector()), logIn: cognitoLogin };
  },

  async 'supertokens-node'() {
    const logIn = await startSuperTokens();
    const { verifySession } = await import('supertokens-node/recipe/session/framework/express/index.js');
    return { middleware: [verifySession({ sessionRequired: false })], logIn };
  },

  async 'supertokens-nestjs'() {
    const logIn = await startSuperTokens();
    const { SuperTokensAuthGuard, VerifySession } = await import('supertokens-nestjs');
    const optional = VerifySession({ options: { sessionRequired: false } });
    return { decorators: [optional], guard: new SuperTokensAuthGuard(), logIn };
  },

  async '@auth/express'() {
    const { getSession } = await import('@auth/express');
    const { encode } = await import('@auth/core/jwt');
    const salt = 'authjs.session-token';
    async function authSession(request, response, next) {
      response.locals.session = await getSession(request, { providers: [], secret: SECRET, trustHost: true });
      next();
    }
    return {
      middleware: [authSession],
      logIn: async (email) => ({
        cookie: `${salt}=${await encode({ token: { email }, secret: SECRET, salt })}`,
      }),
    };
  },

  async '@workos-inc/node'() {
    const { WorkOS } = await import('@workos-inc/node');
    const options = { clientId: 'api', apiHostname: '127.0.0.1', port, https: false };
    const { userManagement } = new WorkOS('sk_test_none', options);
    return {
      guard: assigning(({ headers }) => {
        const sessionData = headers.cookie?.replace('wos-session=', '');
        return userManagement.loadSealedSession({ sessionData, cookiePassword: SECRET }).authenticate();
      }),
      async logIn(id) {
        const authenticationResponse = { user: { id }, accessToken: tokenOf(id), refreshToken: 'none' };
        const login = { authenticationResponse, cookiePassword: SECRET };
        return {
          cookie: `wos-session=${await userManagement.sealSessionDataFromAuthenticationResponse(login)}`,
        };
      },
    };
  },

  async '@kinde-oss/kinde-node-express'() {
    const { protectRoute, setupKinde } = await import('@kinde-oss/kinde-node-express');
    const urls = { issuerBaseUrl: url, siteUrl: url, redirectUrl: url, postLogoutRedirectUrl: url };
    const config = {
      ...urls,
      unAuthorisedUrl: url,
      grantType: 'AUTHORIZATION_CODE',
      clientId: 'api',
      secret: SECRET,
    };
    return {
      setup: (app) => setupKinde(config, app.getHttpAdapter().getInstance()),
      middleware: [protectRoute],
      logIn: bearer(),
    };
  },

  async '@logto/express'() {
    const { withLogto } = await import('@logto/express');
    return {
      middleware: [sessions(), withLogto({ endpoint: url, baseUrl: url, appId: 'api', appSecret: SECRET })],
      onLogin: (request, user) => (request.session.idToken = tokenOf(user)),
      logIn: byLoginRoute,
    };
  },
};

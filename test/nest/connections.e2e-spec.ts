import { once } from 'node:events';
import { afterEach, describe, expect, test } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit } from 'nestjs-scoped-rate-limit';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { ADAPTERS, startApp } from '../support/app.js';
import { codeBlocks, importBlock } from '../support/docs.js';
import { repeat, until } from '../support/http.js';
import { useStores } from '../support/stores.js';

const stores = useStores();

const policies = {
  ip: { by: 'ip', limit: 0 },
  token: { by: 'token', limit: 1 },
  open: { by: 'ip', limit: 2, concurrent: true },
  failures: { by: 'ip', limit: 2, countIf: (status) => status === 401 },
  broken: { by: { stage: 'before-auth', key: (request) => request.no.such }, limit: 9 },
};

/** A gateway that answers `ping`, with `onHook` on its `handleConnection`. What runs goes to `ran`. */
function gatewayOf(onHook, { options = {}, onClass = [], ...members } = {}) {
  const ran = [];
  class Lobby {
    handleConnection(client) {
      ran.push('connection');
      members.onConnection?.(client);
    }
    handleDisconnect() {
      ran.push('disconnect');
    }
    afterInit(server) {
      members.afterInit?.(server);
    }
    @SubscribeMessage('ping') ping() {
      ran.push('ping');
      return { event: 'pong' };
    }
  }
  onHook.forEach((decorate) => decorate(Lobby.prototype, 'handleConnection'));
  Reflect.decorate([WebSocketGateway(options), ...onClass], Lobby);
  return Object.assign(Lobby, { count: (what) => ran.filter((it) => it === what).length });
}

const sockets = [];

const overIo =
  (transport) =>
  (port, extraHeaders, path = '') => {
    const socket = io(`http://127.0.0.1:${port}${path}`, {
      extraHeaders,
      transports: [transport],
      forceNew: true,
      reconnection: false,
    });
    sockets.push(socket);
    return new Promise((resolve) => {
      socket.onAny((event, data) => resolve({ event, data, socket }));
      socket.on('connect_error', ({ message, data }) => resolve({ event: 'refused', message, data }));
      socket.emit('ping');
    });
  };

/** Each connects and pings at once. It resolves to the first answer, or to the refusal. */
const CLIENTS = {
  async ws(port, headers, path = '') {
    const socket = new WebSocket(`ws://127.0.0.1:${port}${path}`, { headers });
    sockets.push(socket);
    const closed = new Promise((resolve) => socket.once('close', (...how) => resolve(how)));
    socket.once('open', () => socket.send('{"event":"ping"}'));
    const { event, data } = JSON.parse((await once(socket, 'message'))[0]);
    if (data?.status !== 'error' || data.cause) return { event, data, socket };
    const [code, reason] = await closed;
    expect([event, code]).toEqual(['exception', data.statusCode === 500 ? 1011 : 1013]);
    return { event: 'refused', message: `${reason}`, data };
  },
  'socket.io': overIo('websocket'),
  'socket.io by polling': overIo('polling'),
};

describe.each(Object.keys(CLIENTS))('on %s', (kind) => {
  // Before the app closes, which under Nest 11 waits for them.
  afterEach(() => sockets.splice(0).forEach((socket) => socket.close()));

  async function start(providers, options, adapter) {
    const setup = (app) => app.useWebSocketAdapter(new (kind === 'ws' ? WsAdapter : IoAdapter)(app));
    const started = await startApp({
      adapter,
      options: { policies, proxies: 1, ...options },
      providers,
      setup,
    });
    const connect = ({ path, ...headers } = {}) =>
      CLIENTS[kind](started.port, { 'x-forwarded-for': '203.0.113.1', ...headers }, path);
    const events = async (...all) => (await repeat(all.length, (n) => connect(all[n]))).map((it) => it.event);
    return { ...started, connect, events };
  }

  /** The gateway's members that authenticate by the header `user`, and turn down a client without it. */
  const authenticating =
    kind === 'ws'
      ? { options: { verifyClient: ({ req }) => Boolean((req.user = req.headers.user)) } }
      : {
          afterInit: (server) =>
            server.use((socket, next) => {
              socket.data.user = socket.handshake.headers.user;
              next(socket.data.user ? undefined : new Error('Who?'));
            }),
        };

  test.each(stores)('of thirty connections at once five open, on the %s store', async (_name, store) => {
    const gateway = gatewayOf([RateLimit(5)]);
    const { connect, logs, limiter } = await start([gateway], { store: store() });
    const answers = await Promise.all(Array.from({ length: 30 }, () => connect()));
    expect(answers.map(({ event }) => event).sort()).toEqual([
      ...Array(5).fill('pong'),
      ...Array(25).fill('refused'),
    ]);
    expect(['connection', 'ping', 'disconnect'].map(gateway.count)).toEqual([5, 5, 0]);
    expect([(await connect({ 'x-forwarded-for': '203.0.113.2' })).event, logs]).toEqual(['pong', []]);
    expect(limiter.routeTable()).toMatch(/Connection.Lobby +ip: 5 per 60 s/);
    expect((await limiter.inspect('ip', '203.0.113.2', { route: 'Connection.Lobby' })).remaining).toBe(4);
  });

  test.each(ADAPTERS)("on %s, the docs' gateway sends the docs' refusal", async (adapter) => {
    const { LobbyGateway } = await importBlock('docs/beyond-routes.md', 'lobby.gateway.ts');
    const { connect, testing } = await start([LobbyGateway], {}, adapter);
    testing.advance(0);
    expect((await repeat(5, () => connect())).map(({ event }) => event)).not.toContain('refused');
    const shown = JSON.parse(codeBlocks('docs/beyond-routes.md', 'json')[1]);
    const data = { ...shown, cause: undefined, retryAfterSeconds: 60, response: expect.any(Object) };
    expect(await connect()).toEqual({ event: 'refused', message: 'Too Many Requests', data });
  });

  test.each(stores)('a slot is held while the connection is open, on the %s store', async (_name, store) => {
    const { connect, events, limiter } = await start([gatewayOf([RateLimit('open')])], { store: store() });
    const { socket } = await connect();
    expect(await events({}, {})).toEqual(['pong', 'refused']);
    socket.close();
    await until(async () => (await limiter.inspect('open', '203.0.113.1')).remaining === 1);
    expect(await events({}, {})).toEqual(['pong', 'refused']);
  });

  test('a request-scoped gateway is limited too', async () => {
    const { events } = await start([
      gatewayOf([RateLimit(1)], { onClass: [Injectable({ scope: Scope.REQUEST })] }),
    ]);
    expect(await events({}, {})).toEqual(['pong', 'refused']);
  });

  test('a slot outlasts maxHoldMs', async () => {
    const { events, testing } = await start([gatewayOf([RateLimit('open')])]);
    await events({}, {});
    testing.advance(24 * 3_600_000);
    expect(await events({})).toEqual(['refused']);
  });

  test("the class's decorator limits messages only, beside the limit on connections", async () => {
    const { events } = await start([gatewayOf([RateLimit(3)], { onClass: [RateLimit(1)] })]);
    expect(await events({}, {}, {}, {})).toEqual(['pong', 'exception', 'exception', 'refused']);
    const alone = await start([gatewayOf([], { onClass: [RateLimit(1)] })]);
    expect(await alone.events({}, {}, {})).toEqual(['pong', 'exception', 'exception']);
  });

  test('a limit holds for the gateways that share its clients, and for no others', async () => {
    const apart = { options: kind === 'ws' ? { path: '/apart' } : { namespace: 'apart' } };
    const gateways = [gatewayOf([]), gatewayOf([RateLimit(1)]), gatewayOf([RateLimit(2)], apart)];
    const { events } = await start(gateways);
    const path = '/apart';
    expect(await events({}, {}, { path }, { path }, { path })).toEqual([
      ...['pong', 'refused'],
      ...['pong', 'pong', 'refused'],
    ]);
    expect(gateways.map(({ count }) => count('connection'))).toEqual([1, 1, 2]);
  });

  test("a connection that one gateway refuses spends nothing of another's budget", async () => {
    const { events, limiter } = await start([gatewayOf([RateLimit('ip')]), gatewayOf([RateLimit(1)])], {
      policies: { ip: { by: 'ip', limit: 9 } },
    });
    expect(await events({}, {}, {})).toEqual(['pong', 'refused', 'refused']);
    expect((await limiter.inspect('ip', '203.0.113.1')).remaining).toBe(8);
  });

  test('the token limit comes after authentication', async () => {
    const { events } = await start([gatewayOf([RateLimit('token')], authenticating)]);
    expect(await events({ user: 'ann' }, { user: 'ann' }, { user: 'bob' })).toEqual([
      'pong',
      'refused',
      'pong',
    ]);
  });

  test('a user that comes too late for the token limit gets a warning', async () => {
    const onConnection = (client) => (client.user = 'ann');
    const { connect, logs } = await start([gatewayOf([RateLimit('token')], { onConnection })]);
    (await connect()).socket.close();
    await until(() => logs.length > 0);
    expect(logs).toEqual([
      expect.stringMatching(/^warn: RL_CONNECTION_NOT_LIMITED: A client of Connection.Lobby /),
    ]);
  });

  test('maintenance and a failing function turn the client away', async () => {
    const gateway = gatewayOf([RateLimit('broken')]);
    const { connect, limiter, logs } = await start([gateway]);
    expect((await connect()).data).toEqual({
      status: 'error',
      statusCode: 500,
      message: 'Internal server error',
    });
    expect(logs).toEqual([
      expect.stringMatching(/^error: RL_CALLBACK_FAILED: A connection was closed.*such/),
    ]);
    limiter.setMaintenance(true);
    expect([(await connect()).data.statusCode, gateway.count('connection')]).toEqual([503, 0]);
  });

  test('a policy with countIf stops the start', async () => {
    await expect(start([gatewayOf([RateLimit('failures')])])).rejects.toThrow(
      "Policy 'failures' cannot be enforced on Lobby.handleConnection",
    );
  });

  if (kind === 'ws') return;

  test("the address limit comes before the app's middleware, and what that turns down holds no slot", async () => {
    const { connect } = await start([gatewayOf([RateLimit(4), RateLimit('open')], authenticating)]);
    const answers = await repeat(5, (n) => connect(n === 3 ? { user: 'ann' } : {}));
    expect(answers.map(({ event, message }) => message ?? event)).toEqual([
      ...['Who?', 'Who?', 'Who?'],
      ...['pong', 'Too Many Requests'],
    ]);
  });

  test('a middleware that is added after the start still comes before the token limit', async () => {
    let server;
    const { events } = await start([gatewayOf([RateLimit('token')], { afterInit: (it) => (server = it) })]);
    authenticating.afterInit(server);
    expect(await events({ user: 'ann' }, { user: 'ann' })).toEqual(['pong', 'refused']);
  });

  test('the namespaces that a pattern makes share the limit', async () => {
    const { events } = await start([gatewayOf([RateLimit(2)], { options: { namespace: /^\/room-\d$/ } })]);
    expect(await events(...[1, 2, 3].map((n) => ({ path: `/room-${n}` })))).toEqual([
      'pong',
      'pong',
      'refused',
    ]);
  });

  test('a recovery that skips middleware stops the start', async () => {
    const recovering = (connectionStateRecovery) =>
      start([gatewayOf([RateLimit(1)], { options: { connectionStateRecovery } })]);
    await expect(recovering({})).rejects.toThrow('Set skipMiddlewares: false');
    expect(await (await recovering({ skipMiddlewares: false })).events({}, {})).toEqual(['pong', 'refused']);
  });
});

test("a client of ws that leaves while one gateway's limit is worked out keeps no slot of another's", async () => {
  let server;
  const limit = () => until(() => server.clients.size === 0).then(() => 9);
  const seen = { by: { stage: 'after-auth', key: () => 'all' }, limit: 9 };
  const { port, limiter } = await startApp({
    options: { policies: { ...policies, seen } },
    providers: [
      gatewayOf([RateLimit({ ip: limit })], { afterInit: (it) => (server = it) }),
      gatewayOf([RateLimit('open', 'seen')]),
    ],
    setup: (app) => app.useWebSocketAdapter(new WsAdapter(app)),
  });
  const socket = new WebSocket(`ws://127.0.0.1:${port}`).once('open', () => socket.terminate());
  await until(async () => (await limiter.inspect('seen', 'all')).remaining === 8);
  await until(async () => (await limiter.inspect('open', '127.0.0.1')).remaining === 2);
});

test("Nest's default adapter is limited too", async () => {
  const { port } = await startApp({ providers: [gatewayOf([RateLimit(1)])] });
  const answers = await repeat(2, () => CLIENTS['socket.io'](port));
  sockets.splice(0).forEach((socket) => socket.close());
  expect(answers.map(({ event }) => event)).toEqual(['pong', 'refused']);
});

test('a server of another kind stops the start', async () => {
  const adapter = { create: () => ({}), bindClientConnect() {}, close() {}, dispose() {} };
  const setup = (app) => app.useWebSocketAdapter(adapter);
  await expect(startApp({ providers: [gatewayOf([RateLimit(1)])], setup })).rejects.toThrow(
    "The limit on Lobby.handleConnection cannot be enforced: the gateway's server is neither",
  );
});

test('a handleConnection outside a gateway stops the start', async () => {
  class Service {
    @RateLimit(1) handleConnection() {}
  }
  await expect(startApp({ providers: [Service] })).rejects.toThrow('cannot be enforced');
});

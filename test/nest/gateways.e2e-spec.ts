import { once } from 'node:events';
import { afterEach, describe, expect, test } from '@jest/globals';
import { Catch, UnauthorizedException, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit, RateLimitCost, RateLimitException } from 'nestjs-scoped-rate-limit';
import { timeout } from 'rxjs';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { ADAPTERS, startApp } from '../support/app.js';
import { ipLimit } from '../support/controllers.js';
import { codeBlocks, importBlock } from '../support/docs.js';
import { repeat, until } from '../support/http.js';

const DONE = { event: 'done' };

const running = [];

const identify = {
  canActivate(context) {
    context.switchToWs().getClient().user = { sub: context.switchToWs().getData() };
    return true;
  },
};

const answering = (event, ...caught) => {
  @Catch(...caught)
  class Filter {
    catch(_exception, host) {
      const client = host.switchToWs().getClient();
      if (client.nsp) client.emit(event);
      else client.send(JSON.stringify({ event }));
    }
  }
  return new Filter();
};

@WebSocketGateway()
@UseFilters(answering('failed'))
class Gateway {
  @SubscribeMessage('free') free() {
    return DONE;
  }
  @SubscribeMessage('three') @RateLimit(3) three() {
    return DONE;
  }
  @SubscribeMessage('mine') @RateLimit({ token: 1 }) @UseGuards(identify) mine() {
    return DONE;
  }
  @SubscribeMessage('many') @RateLimit(3) @RateLimitCost(({ body }) => body.length) many() {
    return DONE;
  }
  @SubscribeMessage('login') @RateLimit('failures') login(_client, password) {
    if (password !== 'right') throw new UnauthorizedException();
    return DONE;
  }
  @SubscribeMessage('job')
  @RateLimit('jobs')
  @UseGuards({ canActivate: (context) => context.getArgs()[1] !== 'forbidden' })
  job(_client, kind) {
    return kind === 'slow' ? new Promise((resolve) => running.push(resolve)) : DONE;
  }
  @SubscribeMessage('timed')
  @RateLimit('jobs')
  @UseInterceptors({ intercept: (_context, next) => next.handle().pipe(timeout(10)) })
  timed() {
    return new Promise((resolve) => running.push(resolve));
  }
  @SubscribeMessage('own') @RateLimit(0) @UseFilters(answering('taken over', RateLimitException)) own() {}
}

const sockets = [];
const closeSockets = () => sockets.splice(0).forEach((socket) => socket.close());

/** Each connects, and returns a function that sends a message and resolves to the next event. */
const CLIENTS = {
  async ws(port, headers) {
    const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers });
    sockets.push(socket);
    await once(socket, 'open');
    return async (event, data) => {
      socket.send(JSON.stringify({ event, data }));
      return JSON.parse((await once(socket, 'message'))[0]);
    };
  },
  async 'socket.io'(port, extraHeaders, transport = 'websocket') {
    const socket = io(`http://127.0.0.1:${port}`, {
      extraHeaders,
      transports: [transport],
      forceNew: true,
      reconnection: false,
    });
    sockets.push(socket);
    await new Promise((resolve) => socket.once('connect', resolve));
    return (event, data) =>
      new Promise((resolve) =>
        socket
          .offAny()
          .onAny((event, data) => resolve({ event, data }))
          .emit(event, data),
      );
  },
};

const policies = {
  ...ipLimit(0).policies,
  token: { by: 'token', limit: 0 },
  jobs: { by: 'ip', limit: 1, concurrent: true },
  failures: { by: 'ip', limit: 2, countIf: (status) => status === 401 },
};

test("socket.io as Nest's default adapter is limited too, also when it polls", async () => {
  const { port } = await startApp({ options: { policies }, providers: [Gateway] });
  const send = await CLIENTS['socket.io'](port, {}, 'polling');
  expect((await repeat(4, () => send('three'))).map(({ event }) => event)).toEqual([
    'done',
    'done',
    'done',
    'exception',
  ]);
  closeSockets();
});

describe.each(ADAPTERS.flatMap((adapter) => Object.keys(CLIENTS).map((kind) => [kind, adapter])))(
  '%s on %s',
  (kind, adapter) => {
    // Before the app closes, which under Nest 11 waits for them.
    afterEach(closeSockets);

    async function start(gateway = Gateway) {
      const setup = (app) => app.useWebSocketAdapter(new (kind === 'ws' ? WsAdapter : IoAdapter)(app));
      const started = await startApp({
        adapter,
        options: { policies },
        providers: [gateway],
        trustProxy: '127.0.0.1',
        setup,
      });
      started.testing.advance(0);
      const connect = (address = '203.0.113.1') =>
        CLIENTS[kind](started.port, { 'x-forwarded-for': address });
      return { ...started, connect };
    }
    const events = async (send, event, ...all) =>
      (await repeat(all.length, (n) => send(event, all[n]))).map((it) => it.event);

    test('a decorator limits a handler by the address, over all its connections, and the others stay free', async () => {
      const { connect, logs, limiter } = await start();
      const [first, second, other] = [await connect(), await connect(), await connect('203.0.113.2')];
      expect(await events(first, 'three', 1, 2)).toEqual(['done', 'done']);
      expect(await events(second, 'three', 3, 4)).toEqual(['done', 'exception']);
      expect([await events(other, 'three', 1), await events(first, 'free', 1), logs]).toEqual([
        ['done'],
        ['done'],
        [],
      ]);
      expect(limiter.routeTable()).toMatch(/Message.free +exempt.*\nMessage.three +ip: 3 per 60 s/);
    });

    test("the token's limit comes after the gateway's guards, a cost reads the message, and countIf its end", async () => {
      const send = await (await start()).connect();
      expect(await events(send, 'mine', 'ann', 'ann', 'bob')).toEqual(['done', 'exception', 'done']);
      expect(await events(send, 'many', [1, 2], [1, 2], [1])).toEqual(['done', 'exception', 'done']);
      expect(await events(send, 'login', 'right', 'right', 'wrong', 'right', 'wrong', 'right')).toEqual([
        'done',
        'done',
        'failed',
        'done',
        'failed',
        'exception',
      ]);
    });

    test('a message holds a concurrent slot while its handler runs, and one that a guard turns down holds none', async () => {
      const { connect } = await start();
      const [first, second] = [await connect(), await connect()];
      expect(await events(first, 'job', 'forbidden', 'quick')).toEqual(['failed', 'done']);
      const slow = first('job', 'slow');
      await until(() => running.length === 1);
      expect(await events(second, 'job', 'quick')).toEqual(['exception']);
      running.pop()(DONE);
      await slow;
      expect(await events(second, 'job', 'quick')).toEqual(['done']);
    });

    test('a handler that an interceptor has given up on keeps its slot', async () => {
      const send = await (await start()).connect();
      expect(await events(send, 'timed', 1, 2)).toEqual(['failed', 'exception']);
      running.pop()(DONE);
      expect(await events(send, 'job', 'quick')).toEqual(['done']);
    });

    test('a filter that names RateLimitException takes the refusal over', async () => {
      expect(await events(await (await start()).connect(), 'own', 1)).toEqual(['taken over']);
    });

    test("the docs' gateway sends the docs' refusal", async () => {
      const { ChatGateway } = await importBlock('docs/beyond-routes.md', 'chat.gateway.ts');
      const send = await (await start(ChatGateway)).connect();
      const refusal = {
        ...JSON.parse(codeBlocks('docs/beyond-routes.md', 'json')[1]),
        response: { detail: expect.any(Object) },
      };
      expect(await repeat(21, () => send('say', 'hello'))).toEqual([
        ...Array(20).fill({ event: 'said', data: 'hello' }),
        { event: 'exception', data: refusal },
      ]);
    });
  },
);

import { on, once } from 'node:events';
import { expect, test } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { firstValueFrom } from 'rxjs';
import { WebSocket } from 'ws';
import { startApp } from '../support/app.js';
import { ipLimit } from '../support/controllers.js';
import { importBlock } from '../support/docs.js';
import { repeat, until } from '../support/http.js';
import { freePort } from '../support/ports.js';

test('a microservice handler that inherits the global guards is not limited', async () => {
  @Controller()
  class Maths {
    @MessagePattern('double') double(n) {
      return n * 2;
    }
  }
  const transport = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } };
  const { app } = await startApp({
    options: ipLimit(0),
    controllers: [Maths],
    setup: (app) => app.connectMicroservice(transport, { inheritAppConfig: true }),
  });
  await app.startAllMicroservices();
  const client = ClientProxyFactory.create(transport);
  expect(await firstValueFrom(client.send('double', 21)).finally(() => client.close())).toBe(42);
});

test("the docs' gateway is limited by its own policy and by no other", async () => {
  const { ChatGateway, messages } = await importBlock('docs/beyond-routes.md', 'chat.gateway.ts');
  const { port, testing } = await startApp({
    options: { policies: { messages, ...ipLimit(0).policies } },
    providers: [ChatGateway],
    setup: (app) => app.useWebSocketAdapter(new WsAdapter(app)),
  });
  testing.advance(0);
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  await once(socket, 'open');
  const inbox = on(socket, 'message');
  const answers = await repeat(21, async () => {
    socket.send(JSON.stringify({ event: 'say', data: 'hello' }));
    return JSON.parse((await inbox.next()).value[0]);
  });
  socket.close();
  expect(answers).toEqual([
    ...Array(20).fill({ event: 'said', data: 'hello' }),
    { event: 'rate_limited', data: { retryAfterMs: 10_000 } },
  ]);
});

test("the docs' worker holds a job back until the window has room", async () => {
  const { MailWorker, mail } = await importBlock('docs/beyond-routes.md', 'mail.worker.ts');
  const { app, testing } = await startApp({ options: { policies: { mail } }, providers: [MailWorker] });
  testing.advance(0);
  let sent = 0;
  const job = { account: 'acme', send: async () => void sent++ };
  const done = Promise.all(Array.from({ length: 13 }, () => app.get(MailWorker).process(job)));
  await until(() => sent > 0);
  expect(sent).toBe(10);
  testing.advance(1000);
  await done;
  expect(sent).toBe(13);
});

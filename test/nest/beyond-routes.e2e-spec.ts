import { describe, expect, test } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ResolveField, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { RateLimit, RateLimitCost } from 'nestjs-scoped-rate-limit';
import { firstValueFrom } from 'rxjs';
import { startApp } from '../support/app.js';
import { ipLimit } from '../support/controllers.js';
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

describe('a decorator that nothing would enforce stops the start', () => {
  @Controller()
  class Maths {
    @MessagePattern('double') @RateLimit(1) double() {}
  }
  @Resolver('Order')
  class Orders {
    @ResolveField() @RateLimitCost(2) total() {}
  }
  @RateLimit(1)
  class Mailer {
    send() {}
  }

  test.each([
    ['@RateLimit on Maths.double', { controllers: [Maths] }],
    ['@RateLimitCost on Orders.total', { providers: [Orders] }],
    ['@RateLimit on Mailer', { providers: [Mailer] }],
  ])('%s', async (place, metadata) => {
    await expect(startApp(metadata)).rejects.toThrow(`${place} cannot be enforced`);
  });
});

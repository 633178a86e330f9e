// An app outside the checkout: the README's module, and what depends on Nest's internals. It prints what it saw.
import 'reflect-metadata';
import * as nest from '@nestjs/common';
import { APP_GUARD, NestFactory, RouterModule } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimit, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { parseRefusal } from 'nestjs-scoped-rate-limit/client';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { AppModule } from './app.module.js';

class Auth implements nest.CanActivate {
  canActivate(context: nest.ExecutionContext) {
    return context.switchToHttp().getRequest().headers.authorization !== undefined;
  }
}

class Identify implements nest.CanActivate {
  canActivate(context: nest.ExecutionContext) {
    context.switchToHttp().getRequest().user = { id: 1 };
    return true;
  }
}

@nest.Controller('orders')
class OrdersController {
  @nest.Get() @nest.UseGuards(Identify) list() {}
  @nest.Post(':id') @RateLimit(1) change() {}
}

@nest.Module({ controllers: [OrdersController] })
class ShopModule {}

@nest.Module({
  imports: [
    ShopModule,
    RouterModule.register([{ path: 'shop', module: ShopModule }]),
    RateLimitModule.forRoot({
      policies: { ip: { by: 'ip', limit: 4 }, token: { by: 'token', limit: 1 } },
      routes: { include: ['/api/v1/shop/*'] },
    }),
  ],
  providers: [{ provide: APP_GUARD, useClass: Auth }],
})
class GuardedModule {}

async function visit(
  module: nest.Type,
  adapter: typeof ExpressAdapter | typeof FastifyAdapter,
  calls: [string, RequestInit?][],
) {
  const app = await NestFactory.create(module, new adapter(), {
    logger: ['error'],
    forceCloseConnections: true,
  });
  app.setGlobalPrefix('api').enableVersioning({ type: nest.VersioningType.URI, defaultVersion: '1' });
  await app.listen(0, '127.0.0.1');
  rateLimitTesting(app).advance(0);
  const seen = [];
  for (const [path, init] of calls) {
    const response = await fetch(`${await app.getUrl()}/api/v1${path}`, init);
    const scope = response.status === 429 ? (await parseRefusal(response.clone()))?.scope : undefined;
    seen.push({ status: response.status, scope, body: await response.text() });
  }
  await app.close();
  return seen;
}

async function main() {
  const signed = { headers: { authorization: 'Bearer a' } };
  const malformed = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{' };
  const results = [];
  for (const adapter of [ExpressAdapter, FastifyAdapter]) {
    results.push({
      readme: await visit(AppModule, adapter, Array(11).fill(['/auth/login', { method: 'POST' }])),
      guarded: await visit(GuardedModule, adapter, [
        ['/shop/orders'],
        ['/shop/orders', signed],
        ['/shop/orders', signed],
        ['/shop/nowhere'],
        ['/shop/nowhere'],
        ['/shop/orders'],
        ['/shop/orders/1', malformed],
        ['/shop/orders/1', malformed],
      ]),
    });
  }
  console.log(JSON.stringify(results));
}

void main();

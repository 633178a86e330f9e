import 'reflect-metadata';
import { afterEach } from '@jest/globals';
import { Module, UnauthorizedException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimiter, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { send } from './http.js';

export const ADAPTERS = ['express', 'fastify'];

const running = [];
afterEach(() => Promise.all(running.splice(0).map((app) => app.close())));

export function moduleOf(metadata) {
  class TestModule {}
  Module(metadata)(TestModule);
  return TestModule;
}

/** Authentication for tests: `Bearer ok-<id>` is the user `<id>`, and anything else is a 401. */
export class AuthGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const id = /^bearer\s+ok-(.+)/i.exec(request.headers.authorization ?? '')?.[1];
    if (id === undefined) throw new UnauthorizedException();
    request.user = { sub: id };
    return true;
  }
}

/**
 * Serves a real app on a loopback port until the test ends. `options` go to `forRoot`, unless `module` is a
 * whole root module. `setup(app)` runs before it starts. Warnings, errors and the limiter's lines go to `logs`.
 */
export async function startApp({
  adapter = 'express',
  options,
  module,
  trustProxy,
  setup,
  ...metadata
} = {}) {
  const logs = [];
  const record =
    (level) =>
    (message, ...rest) => {
      if (level !== 'log' || rest.includes('RateLimit')) logs.push(`${level}: ${message}`);
    };
  const root =
    module ??
    moduleOf({ ...metadata, imports: [RateLimitModule.forRoot(options), ...(metadata.imports ?? [])] });
  const app = await NestFactory.create(
    root,
    adapter === 'fastify' ? new FastifyAdapter({ trustProxy }) : new ExpressAdapter(),
    {
      abortOnError: false,
      forceCloseConnections: true,
      logger: { log: record('log'), warn: record('warn'), error: record('error') },
    },
  );
  running.push(app);
  if (adapter === 'express' && trustProxy !== undefined) app.set('trust proxy', trustProxy);
  await setup?.(app);
  await app.listen(0, '127.0.0.1');

  const { port } = app.getHttpServer().address();
  return {
    app,
    port,
    url: `http://127.0.0.1:${port}`,
    logs,
    limiter: app.get(RateLimiter),
    testing: rateLimitTesting(app),
    get: (path, init) => send(port, path, init),
    post: (path, init) => send(port, path, { method: 'POST', ...init }),
  };
}

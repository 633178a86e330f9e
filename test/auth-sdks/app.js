// Starts an app on the built package behind one SDK, with a token limit of two. Ann calls it after each of three logins,
// then Bob, then a visitor. It prints what happened.
import 'reflect-metadata';
import { Socket } from 'node:net';
import { Controller, Get, Module, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimiter, RateLimitModule } from '../../dist/esm/index.js';
import { SDKS } from './sdks.js';

// No SDK may reach its service.
const { connect } = Socket.prototype;
Socket.prototype.connect = function (...args) {
  const { host } = args.flat()[0];
  if (host !== '127.0.0.1') throw new Error(`A connection to ${host} was stopped.`);
  return connect.apply(this, args);
};

// Some SDKs write to the console.
console.log = console.error;

const sdk = await SDKS[JSON.parse(process.argv[2])]();
const { adapter, imports = [], middleware = [], decorators = [], guard, setup, onLogin, logIn } = sdk;

class Api {
  read() {}
}
const onRoute = [Get('a'), ...decorators, ...(guard ? [UseGuards(guard)] : [])];
Reflect.decorate(onRoute, Api.prototype, 'read', Object.getOwnPropertyDescriptor(Api.prototype, 'read'));
Controller()(Api);

class App {}
const limiter = RateLimitModule.forRoot({ policies: { token: { by: 'token', limit: 2 } } });
Module({ imports: [limiter, ...imports], controllers: [Api] })(App);

const logs = [];
const record = (message, ...rest) =>
  rest.some((it) => /^(RateLimit|Exceptions)/.test(it)) && logs.push(`${message}`);
const app = await NestFactory.create(
  App,
  adapter === 'fastify' ? new FastifyAdapter() : new ExpressAdapter(),
  {
    logger: { log() {}, warn: record, error: record },
    abortOnError: false,
  },
);
await setup?.(app);
for (const one of middleware) app.use(one);
if (onLogin) {
  app.use('/sign-in', (request, response) => {
    onLogin(request, request.url.split('?')[1]);
    response.end();
  });
}
await app.listen(0, '127.0.0.1');

const origin = await app.getUrl();
const get = (path, headers) => fetch(`${origin}${path}`, { headers, redirect: 'manual' });
const statuses = [];
for (const user of ['ann', 'ann', 'ann', 'bob'])
  statuses.push((await get('/a', await logIn(user, get))).status);
const { status, headers } = await get('/a');
const visitor = { status, limit: headers.get('x-ratelimit-limit') };
const { remaining } = await app.get(RateLimiter).inspect('token', 'bob');
process.stdout.write(JSON.stringify({ statuses, remaining, visitor, logs }), () => process.exit());

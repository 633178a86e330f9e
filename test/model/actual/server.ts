import {
  Controller,
  Get,
  HttpCode,
  HttpException,
  Post,
  Req,
  Res,
  UnauthorizedException,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitAdmin, RateLimitModule } from 'nestjs-scoped-rate-limit';
import { adapterOf, moduleOf } from '../../support/app.js';
import { ADMIN_ROUTE, afterMiddleware, LOGIN_ENDINGS, LOGIN_ROUTE, ROUTES, userOf } from '../vocabulary.js';
import { decoratorsOf, optionsOf } from './options.js';
import { ORIGIN } from './request.js';

/** Runs `next` at once, or after `pause` if that is a promise. */
const after = (pause, next) => (pause ? pause.then(next) : next());

function endLogin({ status, result, succeeds }, incoming, response) {
  if (status === 200) return result;
  if (succeeds) {
    incoming.user = { sub: 'signed in' };
    (response.raw ?? response).setHeader('set-cookie', 'token=new');
  }
  throw new HttpException('Found', status);
}

function controllerOf(config, find) {
  class ModelController {}
  [...ROUTES, ADMIN_ROUTE].forEach((route, index) => {
    const [method, path] = route.split(' ');
    const value = (incoming, response) => {
      const real = find(incoming);
      const { status, ending } = real.request;
      return after(real.reach('handler'), () => {
        if (status === 500) throw new Error('The handler failed.');
        if (status !== 200) throw new HttpException('Declined', status);
        return ending ? endLogin(LOGIN_ENDINGS[ending], incoming, response) : { ok: true };
      });
    };
    const name = `route${index}`;
    const { prototype } = ModelController;
    const descriptor = { value, writable: true, configurable: true };
    Object.defineProperty(prototype, name, descriptor);
    Req()(prototype, name, 0);
    if (route === LOGIN_ROUTE) Res({ passthrough: true })(prototype, name, 1);
    const decorators = [{ GET: Get, POST: Post }[method](path), HttpCode(200)];
    if (route === ADMIN_ROUTE) decorators.push(RateLimitAdmin());
    Reflect.decorate([...decorators, ...decoratorsOf(config.decorators[route])], prototype, name, descriptor);
  });
  return Reflect.decorate([Controller()], ModelController);
}

const middlewareOf = (find) => (incoming, response, next) => {
  const real = find(incoming);
  after(real.reach('middleware'), () => {
    const { middleware } = real.request;
    if (middleware === 'answers') return void response.writeHead(401).end();
    const { route, item, token } = afterMiddleware(real.request);
    if (middleware === 'exempts') incoming.headers['x-internal'] = 'yes';
    if (middleware === 'swaps the token') incoming.headers.authorization = `Bearer ${token}`;
    if (middleware === 'reroutes') incoming.url = route.split(' ')[1].replace(':item', item);
    real.reachParser();
    next();
  });
};

const guardOf = (find) => ({
  canActivate(context) {
    const incoming = context.switchToHttp().getRequest();
    const real = find(incoming);
    return after(real.reach('guard'), () => {
      const token = incoming.headers.authorization?.replace('Bearer ', '');
      if (token && !userOf(token)) throw new UnauthorizedException();
      if (token) incoming.user = { sub: userOf(token) };
      return true;
    });
  },
});

/** Serves a Nest app whose middleware, guard and handlers do what each request's script says. */
export async function startServer(config, store, requests) {
  const find = ({ headers }) => requests[headers['x-id']];
  const module = moduleOf({
    imports: [RateLimitModule.forRoot({ ...optionsOf(config), store })],
    controllers: [controllerOf(config, find)],
  });
  const options = { logger: false, abortOnError: false, forceCloseConnections: true };
  const app = await NestFactory.create(module, adapterOf(config.adapter, {}), options);
  if (config.cors) app.enableCors({ origin: ORIGIN });
  app.use(middlewareOf(find));
  app.useGlobalGuards(guardOf(find));
  await app.listen(0, '127.0.0.1');
  app.getHttpServer().on('request', (incoming, response) => {
    const real = find(incoming);
    real.incoming = incoming;
    response.on('close', () => (real.isClosed = true));
  });
  return app;
}

import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { readPage, ROOT } from '../support/docs.js';

const TIMEOUT_MS = 120_000;
const script = (name) => join(ROOT, 'test/adapters/scripts', name);

/** Runs scripts/app.js with `edits` made to its dependencies. Each edit must find its text. */
async function runChanged(app, edits) {
  const preloads = [...(app.nest11 ? [join(ROOT, 'test/nest11/register.js')] : []), script('edit.js')];
  const args = [...preloads.flatMap((file) => ['--import', file]), script('app.js'), JSON.stringify(app)];
  const options = { env: { ...process.env, EDITS: JSON.stringify(edits) }, timeout: TIMEOUT_MS };
  const lines = (await promisify(execFile)(process.execPath, args, options)).stdout.trim().split('\n');
  expect(edits.filter((_edit, index) => !lines.includes(`edit ${index}`))).toEqual([]);
  return JSON.parse(lines.at(-1));
}

const versioned = (name) => `${name} ${JSON.parse(readPage(`node_modules/${name}/package.json`)).version}`;

function expectNamed(message, name, words) {
  expect(message).toContain(name.includes(' ') ? name : versioned(name));
  expect(message).toContain(words);
  expect(message).toMatch(/update nestjs-scoped-rate-limit/i);
}

const [core, common, graphql, websockets] = ['core', 'common', 'graphql', 'websockets'].map(
  (it) => `@nestjs/${it}`,
);
const fastify = { adapter: 'fastify' };
const node = { adapter: 'node' };
const apollo = { driver: 'apollo', calls: 'field' };
const gateway = { calls: 'message' };
const lobby = { calls: 'connection' };
const REFUSED = 'RATE_LIMITED';

const rename = (path, name) => [path, name, `${name}Renamed`];
const copying = (list) => [
  `${core}/application-config.js`,
  `return this.${list};`,
  `return [...this.${list}];`,
];
const skipping = (call) => [`${core}/nest-application.js`, call, ''];

// Each row: the change, the app, the package that the message names, words of that message, and the edits.

// prettier-ignore
const STOPS = [
  ["app.init() does not call the adapter's init", {}, core, 'init()', skipping('await this.httpAdapter?.init?.();')],
  ['a testing module gets its adapter by another way', { inTest: true }, core, 'HttpAdapterHost',
    [`${core}/injector/container.js`, 'host.httpAdapter =', 'host._httpAdapter =']],
  ['getGlobalGuards() returns a copy', {}, core, 'getGlobalGuards()', copying('globalGuards')],
  ['each guard gets a context of its own', {}, core, 'share one ExecutionContext',
    [`${core}/guards/guards-consumer.js`, 'canActivate(context)', 'canActivate(Object.create(context))']],
  ['the key of @UseGuards has another name', {}, core, 'run in that order',
    rename(common, 'GUARDS_METADATA'), rename(core, 'GUARDS_METADATA')],
  ['the key of @Catch has another name', {}, common, '@Catch',
    rename(common, 'FILTER_CATCH_EXCEPTIONS'), rename(core, 'FILTER_CATCH_EXCEPTIONS')],
  ['ExecutionContextHost has another name', {}, core, 'ExecutionContextHost', rename(core, 'ExecutionContextHost')],
  ['a module keeps its controllers elsewhere', {}, core, 'ModulesContainer',
    [`${core}/injector/module.js`, 'get controllers() {', 'get controllers() { return new Proxy(this._controllers, ' +
      '{ get: (map, key) => map[key]?.bind?.(map) ?? map[key], getPrototypeOf: () => null });']],
  ['RoutePathFactory takes other members', {}, core, 'a route can be read', rename(`${core}/router/`, 'ctrlPath')],
  ["RouterModule stores a module's path under another key", {}, core, 'a route can be read',
    [`${core}/router/`, 'MODULE_PATH + ', "MODULE_PATH + ':' + "]],
  ['InterceptorsConsumer has no intercept()', { slots: true }, core, 'InterceptorsConsumer',
    [`${core}/interceptors/interceptors-consumer.js`, 'async intercept(', 'async run(']],
  ["Express's router renames layer.matchers", {}, 'express', "router's stack", rename('router/lib/layer.js', 'this.matchers')],
  ['Express renames app.handle', {}, 'express', 'handle()', rename('express/lib/application.js', 'app.handle')],
  ["Express's request.ip reads another member", {}, 'express', 'request.ip',
    ['express/lib/request.js', 'return proxyaddr(this, trust);', 'return proxyaddr(this.res.req, trust);']],
  ["the Node adapter's layers keep their routes elsewhere", node, '@nestjs/platform-node', "router's stack",
    rename('@nestjs/platform-node/router/', 'lookup')],
  ["the Node adapter's tables rename lookupRest", node, '@nestjs/platform-node', "router's stack",
    rename('@nestjs/platform-node/router/', 'lookupRest')],
  ["the Node adapter's router renames requestPrototype", node, '@nestjs/platform-node', 'requestPrototype',
    rename('@nestjs/platform-node', 'requestPrototype')],
  ...['fastify.hooks', 'fastify.options', 'fastify.Request'].map((symbol) =>
    [`Fastify renames the symbol ${symbol}`, fastify, 'fastify', symbol, rename('fastify/lib/symbols.js', symbol)]),
  ['GraphQLModule renames its options token', apollo, graphql, 'GqlModuleOptions', rename(graphql, 'GqlModuleOptions')],
  ['GraphQLModule renames graphQlAdapter', apollo, graphql, 'graphQlAdapter', rename(graphql, 'get graphQlAdapter')],
  ['GraphQLModule starts its driver by another way', apollo, graphql, 'start()',
    [graphql, 'this._graphQlAdapter.start(', 'Object.getPrototypeOf(this._graphQlAdapter).start.call(this._graphQlAdapter, ']],
  ['Mercurius declares its socket by another way', { ...fastify, driver: 'mercurius' }, 'mercurius', 'wsHandler',
    ['mercurius/lib/subscription.js', 'wsHandler:', 'socketHandler:']],
  ['the key of a message handler changes', gateway, websockets, 'cannot be enforced', rename(websockets, 'websockets:message_mapping')],
  ["a gateway's afterInit() is taken from its class", lobby, websockets, 'afterInit()',
    [websockets, 'if (instance.afterInit)', 'if (Object.getPrototypeOf(instance).afterInit)']],
  ['a WebSocket adapter is set by another way, and connections are limited', lobby, websockets, 'afterInit()',
    [`${core}/nest-application.js`, 'this.config.setIoAdapter(adapter)', 'this.config.ioAdapter = adapter']],
  ["Nest listens for a server's clients by itself", lobby, websockets, 'bindClientConnect()',
    [websockets, 'adapter.bindClientConnect(server, handler)', "server.on('connection', handler)"]],
  ...['_fns', '_opts'].map((name) =>
    [`socket.io renames ${name}`, { ...lobby, socketIo: true }, 'socket.io', name, rename('socket.io/dist/', name)]),
];

// These also have the answers to three calls.

// prettier-ignore
const FAILS = [
  ['a route runs past InterceptorsConsumer', { slots: true }, core, 'InterceptorsConsumer', [200, 500, 429],
    [`${core}/router/router-execution-context.js`, 'this.interceptorsConsumer.intercept(', '((...all) => all[4]())(']],
  ['a message runs past InterceptorsConsumer', { ...gateway, slots: true }, core, 'InterceptorsConsumer', ['said', 'exception', REFUSED],
    [websockets, 'this.interceptorsConsumer.intercept(', '((...all) => all[4]())(']],
  ['the key graphql:resolver_type changes', apollo, graphql, "root field 'hello'",
    ['INTERNAL_SERVER_ERROR', 'INTERNAL_SERVER_ERROR', 429], rename(graphql, 'graphql:resolver_type')],
  ['the key graphql:resolver_name changes, and fields hold slots', { ...apollo, slots: true }, graphql, 'Query.greet',
    ['INTERNAL_SERVER_ERROR', 'INTERNAL_SERVER_ERROR', 429], rename(graphql, 'graphql:resolver_name')],
  ['GraphQLModule gets its schema by another way, and fields hold slots', { ...apollo, slots: true }, graphql, 'the schema',
    ['INTERNAL_SERVER_ERROR', 'INTERNAL_SERVER_ERROR', 429],
    [graphql, 'this._graphQlAdapter.generateSchema(', 'Object.getPrototypeOf(this._graphQlAdapter).generateSchema.call(this._graphQlAdapter, ']],
  ["Mercurius reads a socket's messages by another event", { ...fastify, driver: 'mercurius', calls: 'document' }, 'mercurius', "'message' event",
    ['error', 'error', expect.stringMatching(`error|${REFUSED}`)], ['mercurius/lib/subscription-connection.js', "on(this.socket, 'message'", "on(this.socket._receiver, 'message'"]],
  ['graphql-ws keeps the request elsewhere', { ...apollo, calls: 'document' }, 'graphql-ws', 'extra.request', ['error', 'error', 'error'],
    ['graphql-ws/dist/use/ws.js', '{ socket, request }', '{ socket, upgrade: request }']],
  ['graphql-ws does not show the document to the context option', { ...apollo, calls: 'document' }, 'graphql-ws', 'document',
    ['error', 'error', REFUSED], ['graphql-ws/dist/server-', 'context(ctx, id, payload, execArgs)', 'context(ctx, id, payload)']],
  ['subscriptions-transport-ws renames upgradeReq', { ...apollo, calls: 'legacy', nest11: true }, 'of subscriptions-transport-ws', 'upgradeReq',
    ['error', 'error', 'error'], rename('subscriptions-transport-ws/dist/server.js', 'upgradeReq')],
  ['a WebSocket adapter is set by another way', gateway, websockets, 'bindClientConnect()', ['exception', 'exception', 'exception'],
    [`${core}/nest-application.js`, 'this.config.setIoAdapter(adapter)', 'this.config.ioAdapter = adapter']],
  ["the ws adapter does not pass on a client's request", lobby, websockets, 'bindClientConnect()', ['exception', 'exception', 'exception'],
    ['@nestjs/platform-ws', 'callback(client, request, ...rest)', 'callback(client)']],
  ["a gateway's guards are shown another function", gateway, websockets, 'method of Chat', ['exception', 'exception', 'exception'],
    [websockets, 'tryActivate(guards, args, instance, callback,', 'tryActivate(guards, args, instance, () => {},']],
];

// prettier-ignore
const LOGS = [
  ['a custom parameter is made by another method', { slots: true }, core, 'estimated cost', [200, 200, 429], rename(core, 'getCustomFactory')],
  ['cors renames corsMiddleware', {}, 'cors', 'CORS headers', [200, 200, 429], rename('cors/lib/index.js', 'corsMiddleware')],
  ['cors renames corsMiddleware, on the Node adapter', node, 'cors', 'CORS headers', [200, 200, 429], rename('cors/lib/index.js', 'corsMiddleware')],
  ...[{}, node, fastify].map(({ adapter = 'express' }) =>
    [`cors renames corsMiddleware, and the app mounts it itself on ${adapter}`, { adapter, cors: 'middleware' }, 'cors', 'CORS headers',
      [200, 200, 429], rename('cors/lib/index.js', 'corsMiddleware')]),
  ['@fastify/cors renames its hook, and the app registers it itself', { ...fastify, cors: 'plugin' }, '@fastify/cors', 'CORS headers',
    [200, 200, 429], rename('@fastify/cors/index.js', 'handleCors')],
  ...['items', 'items/:id'].map((constrained) =>
    [`the key of @RouteConstraints changes, and ${constrained} has some`, { ...fastify, constrained }, '@nestjs/platform-fastify',
      '@RouteConstraints', [200, 200, 429], rename('@nestjs/platform-fastify', '__fastify_route_constraints')]),
  ["Apollo's driver renames getSubscriptionConfig", { ...apollo, implied: true }, '@nestjs/apollo', 'installSubscriptionHandlers',
    ['hello', 'hello', REFUSED], rename('@nestjs/apollo', 'getSubscriptionConfig')],
  ["the Fastify adapter keeps @fastify/cors's hook elsewhere", fastify, '@fastify/cors', 'CORS headers', [200, 200, 429],
    rename('@nestjs/platform-fastify', 'corsHook')],
  ["a module's configure() is taken from its class", {}, core, 'configure()', [200, 200, 429],
    [`${core}/middleware/`, 'instance.configure(', 'Object.getPrototypeOf(instance).configure.call(instance, ']],
  ['getGlobalFilters() returns a copy', {}, core, 'catch-all', [200, 200, 429], copying('globalFilters')],
  ["a provider's scope is read by another method", { path: 'filtered' }, core, 'bypass the filter', [200, 200, 429],
    rename(core, 'isDependencyTreeStatic')],
  ['no not-found handler is set', {}, core, 'setNotFoundHandler()', [200, 200, 429], skipping('this.routesResolver.registerNotFoundHandler();')],
  ['no error handler is set', {}, core, 'setErrorHandler()', [200, 200, 429], skipping('this.routesResolver.registerExceptionHandler();')],
  ['the key graphql:resolver_name changes', apollo, graphql, 'maxGraphqlFields', ['hello', 'hello', REFUSED], rename(graphql, 'graphql:resolver_name')],
  ["the key of a message's pattern changes", gateway, websockets, 'Message.undefined', ['said', 'said', REFUSED],
    [websockets, "MESSAGE_METADATA = 'message'", "MESSAGE_METADATA = 'pattern'"]],
];

// prettier-ignore
const HARMLESS = [
  ['Fastify renames the symbol fastify.context', fastify, { answers: [200, 200, 429], middlewareCalls: 2 },
    rename('fastify/lib/symbols.js', 'fastify.context')],
  ["middie's hook has another name", fastify, { answers: [200, 200, 429], middlewareCalls: 2 },
    ['@fastify/middie/index.js', 'runMiddie', 'runAll']],
  ["middie's hook and the plugin itself have other names", fastify, { answers: [200, 200, 429], middlewareCalls: 2 },
    ['@fastify/middie/index.js', 'runMiddie', 'runAll'], ['@fastify/middie/index.js', "name: '@fastify/middie'", "name: 'other'"]],
  ['Express renames app.parent', { mounted: true }, { answers: [200, 200, 429], middlewareCalls: 2 },
    rename('express/lib/application.js', '.parent')],
  ['Fastify does not call a frameworkErrors that is set late', { ...fastify, path: 'open/%E0%A4%A' }, { answers: [400, 400, 429] },
    ['fastify/fastify.js', 'if (options.frameworkErrors)', 'if (false)']],
];

const each = (rows, check) => {
  for (const [change, ...row] of rows) test.concurrent(change, () => check(...row), TIMEOUT_MS);
};

describe('the start stops, and names the package and its version, if', () => {
  each(STOPS, async (app, name, words, ...edits) => {
    expectNamed((await runChanged(app, edits)).stopped, name, words);
  });
});

describe('calls fail, and the log names the package and its version, if', () => {
  each(FAILS, async (app, name, words, answers, ...edits) => {
    const outcome = await runChanged(app, edits);
    expect(outcome).toMatchObject({ answers });
    expectNamed(outcome.errors[0], name, words);
  });
});

describe('the limit holds, and one error says what is lost, if', () => {
  each(LOGS, async (app, name, words, answers, ...edits) => {
    const outcome = await runChanged(app, edits);
    expect(outcome).toMatchObject({ answers, errors: [expect.any(String)] });
    expectNamed(outcome.errors[0], name, words);
  });
});

// prettier-ignore
const UNCHANGED = [
  ['has no CORS', { cors: 'none' }, [200, 200, 429]],
  ['has route constraints, and registers @fastify/cors', { ...fastify, constrained: 'items/:id', cors: 'plugin' }, [200, 200, 429]],
  ["uses Mercurius's socket", { ...fastify, driver: 'mercurius', calls: 'document' }, ['hello', 'hello', REFUSED]],
  ['has installSubscriptionHandlers', { ...apollo, implied: true, calls: 'document' }, ['hello', 'hello', REFUSED]],
  ['has installSubscriptionHandlers on Nest 11', { ...apollo, implied: true, calls: 'legacy', nest11: true }, ['hello', 'hello', REFUSED]],
];

describe('with no change, no check objects to an app that', () => {
  each(UNCHANGED, async (app, answers) => {
    expect(await runChanged(app, [])).toMatchObject({ answers, errors: [] });
  });
});

describe('nothing is lost if', () => {
  each(HARMLESS, async (app, expected, ...edits) => {
    expect(await runChanged(app, edits)).toMatchObject({ ...expected, errors: [] });
  });
});

import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

const NODE = 'node:[\\w/]+';

/** The folders of lib, each with the packages that it may import. It may also import the folders before it. */
const SERVER = {
  core: [NODE],
  meters: [NODE, 'luxon'],
  policy: [NODE],
  routes: [NODE],
  caller: [NODE, 'ipaddr\\.js'],
  limiter: [NODE],
  acquire: [NODE],
  stores: [NODE, 'ioredis'],
  contracts: [NODE, 'structured-headers'],
  pipeline: [],
  transports: [NODE],
  features: [NODE],
  // No other folder may reach past the entry point of Nest's packages.
  adapters: [NODE, '@nestjs/(common|core)(/.*)?', 'ioredis'],
  nest: [NODE, '@nestjs/(common|core)', 'rxjs'],
};
const server = Object.keys(SERVER);
const folders = [...server, 'client', 'dashboard', 'otel', 'swagger', 'testing'];

const SIBLING = { regex: '^\\.\\./(?!\\.\\./)', message: 'A feature may not import another.' };

const FAKED = ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval', 'setImmediate', 'performance'];
const USE_REAL = 'Import it from lib/core/timers.ts or node:perf_hooks.';

/** Lets `lib/<name>` import itself, the folders in `uses` and the packages that match `packages`. */
function layer(name, uses, packages) {
  const closed = folders.filter((other) => other !== name && !uses.includes(other));
  // The Redis store has its reliances on ioredis with all the others.
  const except = name === 'stores' ? '(?!adapters/ioredis/)' : '';
  const patterns = [
    {
      regex: `^(\\.\\./)+${except}(${closed.join('|')})/`,
      message: `lib/${name} may not import that folder.`,
    },
    { regex: `^(?!\\.|(${packages.join('|')})$)`, message: `lib/${name} may not import that package.` },
  ];
  return { files: [`lib/${name}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

export default defineConfig(
  globalIgnores(['**/dist', '**/build', 'coverage']),
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['lib/**/*.{ts,cts}', 'sample-app/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
    },
  },
  { files: ['lib/**/*.cts'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  {
    // Every error that reaches the app has a code: see lib/core/codes.ts.
    files: ['lib/**/*.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector:
            ':matches(NewExpression, CallExpression)[callee.name=/^(Error|TypeError|RangeError|DOMException)$/]',
          message: 'Use configError(), CodedError, or InternalError if it never reaches the app.',
        },
      ],
    },
  },
  server.map((name, index) => layer(name, server.slice(0, index), SERVER[name])),
  {
    files: ['lib/features/**'],
    rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns: [SIBLING] }] },
  },
  {
    // These go on working under a test's fake timers.
    files: ['lib/stores/{redis,failover}/**', 'lib/stores/outbox.ts', 'lib/features/shedding/**'],
    rules: { 'no-restricted-globals': ['error', ...FAKED.map((name) => ({ name, message: USE_REAL }))] },
  },
  layer('client', [], ['structured-headers']),
  // It reaches the limiter only through lib/index.ts, as an app does.
  layer('dashboard', [], [NODE, '@nestjs/(common|core)', 'ipaddr\\.js']),
  {
    files: ['lib/dashboard/page/*.js'],
    languageOptions: { sourceType: 'script', globals: globals.browser },
  },
  layer('otel', server, ['@nestjs/common', '@opentelemetry/api']),
  layer('swagger', server, ['@nestjs/(common|core)']),
  layer('testing', server, [NODE, '@nestjs/common']),
  {
    files: ['lib/client/**'],
    rules: { 'no-restricted-globals': ['error', 'process', 'Buffer', 'setImmediate', 'global', 'require'] },
  },
);

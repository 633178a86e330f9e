import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

/** Each may import those before it. */
const server = [
  'core',
  'meters',
  'policy',
  'routes',
  'caller',
  'limiter',
  'stores',
  'contracts',
  'request',
  'graphql',
  'adapters',
];
const layers = [...server, 'nest', 'client', 'otel', 'swagger', 'testing'];

/** Lets `lib/<layer>` import itself, the layers in `uses` and the packages that match `packages`. */
function layer(name, uses, packages) {
  const closed = layers.filter((other) => other !== name && !uses.includes(other));
  const patterns = [
    { regex: `^(\\.\\./)+(${closed.join('|')})/`, message: `lib/${name} may not import that layer.` },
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
    files: ['lib/**/*.ts', 'sample-app/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
    },
  },
  layer('core', [], ['node:\\w+', 'ipaddr\\.js']),
  layer('policy', ['core'], ['node:\\w+', 'luxon']),
  layer('limiter', ['core', 'policy'], ['node:\\w+']),
  layer('stores', ['core', 'policy', 'limiter'], ['node:\\w+', 'ioredis']),
  layer('contracts', ['core', 'limiter'], ['node:\\w+', 'structured-headers']),
  layer('routes', ['core', 'policy'], ['node:\\w+']),
  layer('http', ['core', 'policy', 'limiter', 'contracts', 'routes'], ['node:\\w+']),
  layer('graphql', ['core', 'policy', 'limiter', 'contracts', 'routes', 'http'], []),
  layer('nest', server, ['node:\\w+', '@nestjs/(common|core)(/.*)?', 'rxjs']),
  layer('client', [], ['structured-headers']),
  layer('otel', [...server, 'nest'], ['@nestjs/common', '@opentelemetry/api']),
  layer('swagger', [...server, 'nest'], ['@nestjs/(common|core|swagger)']),
  layer('testing', [...server, 'nest'], ['node:[\\w/]+', '@nestjs/common']),
  {
    files: ['lib/client/**'],
    rules: { 'no-restricted-globals': ['error', 'process', 'Buffer', 'setImmediate', 'global', 'require'] },
  },
);

import type { Config } from 'jest';

const config: Config = {
  roots: ['<rootDir>/test'],
  testRegex: '\\.(e2e-)?spec\\.ts$',
  testTimeout: 30_000,
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-scoped-rate-limit$': '<rootDir>/lib/index.ts',
    '^nestjs-scoped-rate-limit/(\\w+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
    // @fastify/middie requires an ESM-only version of this, which Jest cannot load on Node 20.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
  },
};

export default config;

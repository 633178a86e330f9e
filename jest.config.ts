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
    // @fastify/middie and @fastify/static require ESM-only versions of these, which Jest cannot load on Node 20.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    '^content-disposition$': '<rootDir>/node_modules/express/node_modules/content-disposition',
  },
};

export default config;

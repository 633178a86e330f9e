import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { Config } from 'jest';

const common = {
  testRegex: '\\.(e2e-)?spec\\.ts$',
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.c?ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-scoped-rate-limit$': '<rootDir>/lib/index.ts',
    '^nestjs-scoped-rate-limit/(\\w+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
    '^(\\.{1,2}/(?:.*/)?load-\\w+)\\.cjs$': '$1.cts',
    // @fastify/middie and @fastify/static require ESM-only versions of these, which Jest cannot load on Node 20.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
    '^content-disposition$': '<rootDir>/node_modules/express/node_modules/content-disposition',
  },
} satisfies Config;

const { devDependencies } = JSON.parse(readFileSync('test/nest11/package.json', 'utf8'));
const nest11 = `^((?:${Object.keys(devDependencies).join('|')})(?:/.*)?)$`;

/** The suites that need a program besides Redis, install packages, wait in real time, or fill a store. */
const SLOW = [
  'adapters/',
  'auth-sdks/',
  'vendure/',
  'recipes/',
  'dashboard/browser/',
  'faults/',
  'features/shedding/(scenarios|workloads|bun)',
  'oldest/',
  'package/(install|peers|docs)',
  'client/(runtimes|own-server)',
  'nest/monitoring',
  'stores/(memory/bounds|redis-pages|processes)',
  'sample-app/(prometheus|openapi|npm-scripts|paid|overload|ietf|laravel|outages|contract-options)',
].map((path) => `/test/${path}`);

/** The folders whose end-to-end suites run again on Nest 11. */
const ON_NEST = [
  'acquire',
  'caller',
  'contracts',
  'dashboard',
  'features',
  'limiter',
  'meters',
  'nest',
  'pipeline',
  'policy',
  'routes',
  'transports',
];

const config: Config = {
  testTimeout: 30_000,
  // Jest would leave one core idle.
  maxWorkers: Math.min(4, availableParallelism()),
  // A worker keeps much of each suite's ES modules, about 30 MB a suite. Past this, a fresh one takes its place.
  workerIdleMemoryLimit: '700MB',
  // ioredis leaves a timer of two seconds for each Sentinel that is gone, and no option shortens it.
  workerGracefulExitTimeout: 3000,
  projects: [
    {
      ...common,
      displayName: 'quick',
      roots: ['<rootDir>/test'],
      testPathIgnorePatterns: [...SLOW, '/node_modules/'],
    },
    {
      ...common,
      displayName: 'slow',
      roots: ['<rootDir>/test'],
      testRegex: SLOW.map((path) => `${path}.*spec\\.ts$`),
    },
    {
      ...common,
      displayName: 'nest11',
      roots: ON_NEST.map((folder) => `<rootDir>/test/${folder}/`),
      testRegex: ['/test/nest/.*spec\\.ts$', '\\.e2e-spec\\.ts$'],
      globals: { NEST: 11 },
      moduleNameMapper: { ...common.moduleNameMapper, [nest11]: '<rootDir>/test/nest11/node_modules/$1' },
    },
  ],
};

export default config;

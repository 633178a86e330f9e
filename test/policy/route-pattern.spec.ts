import { expect, test } from '@jest/globals';
import { readPattern } from '../../lib/policy/route-pattern.js';

const matches = (pattern, route, declared = true) => {
  const [method, path] = route.split(' ');
  return readPattern(pattern, 'pattern').matches({ method, path, declared });
};

test.each([
  ['/v1/*', 'GET /v1/orders/:id', true],
  ['/v1/*', 'GET /v1', true],
  ['/v1/*', 'GET /v10/orders', false],
  ['/v1/*', 'GET /api/v1/orders', false],
  ['*', 'GET /', true],
  ['/', 'GET /', true],
  ['/', 'GET /a', false],
  [' post  V1/Auth/Login/ ', 'POST /v1/auth/login', true],
  ['POST /v1/auth/login', 'GET /v1/auth/login', false],
  ['*export*', 'GET /reports/export-csv/:id', true],
  ['/*/login', 'GET /a/login/b/login', true],
  ['/users/:userId/*', 'GET /users/:id/orders', true],
  ['/users/:id', 'GET /users/me', false],
  ['/v1/openapi.json', 'GET /v1/openapiXjson', false],
  [/export|resume/gy, 'GET /a/Resume', true],
])('%s against the declared route %s: %s', (pattern, route, expected) => {
  expect([matches(pattern, route), matches(pattern, route)]).toEqual([expected, expected]);
});

test('a parameter matches any one segment of a path that has no route', () => {
  expect(matches('/users/:id/*', 'GET /users/7/x', false)).toBe(true);
  expect(matches('/users/:id', 'GET /users/7/x', false)).toBe(false);
});

test.each([
  ['/users/7export', true],
  ['/users/7/export', true],
  ['/users/export', false],
])('a parameter leaves the rest of %s to a wildcard after it: %s', (path, expected) => {
  expect(matches('/users/:id*export', `GET ${path}`, false)).toBe(expected);
});

test('a long path does not make many wildcards backtrack', () => {
  expect(matches('*a*a*a*a*a*a*b', `GET /${'a'.repeat(16_000)}`, false)).toBe(false);
});

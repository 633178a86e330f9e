import { describe, expect, test } from '@jest/globals';
import {
  Body,
  Controller,
  HttpCode,
  Post,
  UnauthorizedException,
  UseFilters,
  UseGuards,
} from '@nestjs/common';
import { loginPolicies } from 'nestjs-scoped-rate-limit';
import { startApp } from '../support/app.js';
import { repeat } from '../support/http.js';

@Controller()
class Auth {
  @Post('login') login(@Body() { password }) {
    if (password !== 'right') throw new UnauthorizedException();
  }
  @Post('form') @HttpCode(302) form() {}
  @Post('guarded')
  @UseGuards({ canActivate: () => false })
  @UseFilters({ catch: (_error, host) => host.switchToHttp().getResponse().redirect('/login') })
  guarded() {}
  @Post('unchanged') @HttpCode(304) unchanged() {}
}

describe('loginPolicies', () => {
  async function logsAfter(path, options, bodyOf = () => ({ email: 'ann@example.com', password: 'right' })) {
    const { post, logs } = await startApp({
      controllers: [Auth],
      options: {
        policies: loginPolicies({ route: `POST ${path}`, ...options }),
      },
    });
    await repeat(24, (n) => post(path, { body: bodyOf(n) }));
    return logs;
  }

  test('warns once that it finds no account', async () => {
    expect(await logsAfter('/login', { field: 'username' })).toEqual([
      expect.stringMatching(/^warn: RL_LOGIN_ACCOUNT_NOT_FOUND: loginPolicies 'login' /),
    ]);
  });

  test("says nothing of a login that it can read, or of a stranger's empty attempt", async () => {
    expect(await logsAfter('/login', { field: 'email' })).toEqual([]);
    expect(await logsAfter('/login', { field: 'email' }, () => ({ password: '' }))).toEqual([]);
  });

  test.each([
    ['a second factor', (n) => ({ email: n === 1 ? 'ann' : undefined, password: 'right' })],
    [
      'a login with several accounts',
      (n) => ({ email: n === 1 ? 'ann' : ['ann', 'eve'], password: 'right' }),
    ],
    ['a failure that countIf forgives', () => ({ password: 'wrong' })],
  ])('says nothing of %s', async (_name, bodyOf) => {
    expect(await logsAfter('/login', { field: 'email', countIf: () => false }, bodyOf)).toEqual([]);
  });

  test('takes a 304 for no redirect', async () => {
    expect(await logsAfter('/unchanged', { field: 'email' })).toEqual([]);
  });

  test.each([
    ['/form', 'email'],
    ['/guarded', 'misspelt'],
  ])('says nothing of a redirect at %s that sets no cookie, which is a failure', async (path, field) => {
    expect(await logsAfter(path, { field })).toEqual([]);
    expect(await logsAfter(path, { field: 'email', countIf: (status) => status !== 302 })).toEqual([]);
  });
});

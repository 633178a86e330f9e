import { Body, Controller, HttpCode, Post } from '@nestjs/common';
import { RateLimit } from 'nestjs-scoped-rate-limit';
import { CLIENTS, USERS } from '../auth/accounts.js';
import { AuthService, type Grant } from '../auth/auth.service.js';
import { ExampleBody } from '../common/example-body.decorator.js';
import { textPipe } from '../common/input.pipe.js';

@Controller('v1/auth')
export class LoginController {
  constructor(private readonly auth: AuthService) {}

  @Post('login')
  @RateLimit(10)
  @HttpCode(200)
  @ExampleBody(USERS[0])
  login(@Body('email', textPipe) email: string, @Body('password', textPipe) password: string): Grant {
    return this.auth.logIn(email, password);
  }

  @Post('token')
  @RateLimit(30)
  @HttpCode(200)
  @ExampleBody(CLIENTS[0])
  token(@Body('clientId', textPipe) id: string, @Body('clientSecret', textPipe) secret: string): Grant {
    return this.auth.issueToken(id, secret);
  }
}

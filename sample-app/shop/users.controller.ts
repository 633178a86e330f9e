import { Body, Controller, HttpCode, Post } from '@nestjs/common';
import { USERS } from '../auth/accounts.js';
import { AuthService, type Grant } from '../auth/auth.service.js';
import { ExampleBody } from '../common/example-body.decorator.js';
import { textPipe } from '../common/input.pipe.js';

@Controller('api')
export class UsersController {
  constructor(private readonly auth: AuthService) {}

  @Post(['users/login', 'user/login'])
  @HttpCode(200)
  @ExampleBody(USERS[0])
  login(@Body('email', textPipe) email: string, @Body('password', textPipe) password: string): Grant {
    return this.auth.logIn(email, password);
  }
}

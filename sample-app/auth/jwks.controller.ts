import type { JsonWebKey } from 'node:crypto';
import { Controller, Get } from '@nestjs/common';
import { AuthService } from './auth.service.js';

@Controller('v1/.well-known')
export class JwksController {
  constructor(private readonly auth: AuthService) {}

  @Get('jwks.json')
  keys(): { keys: JsonWebKey[] } {
    return { keys: [this.auth.jwk] };
  }
}

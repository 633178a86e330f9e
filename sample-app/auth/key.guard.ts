import type { IncomingMessage } from 'node:http';
import {
  Inject,
  mixin,
  UnauthorizedException,
  type CanActivate,
  type ExecutionContext,
  type Type,
} from '@nestjs/common';
import { CONFIG, type Config } from '../config.js';
import { sameSecret } from './same-secret.js';

/** The headers that carry the keys of internal routes, with the secret that each must equal. */
export const KEY_HEADERS = { 'X-Backoffice-Key': 'BACKOFFICE_KEY', 'X-Bank-Key': 'BANK_KEY' } as const;

export function keyGuard(header: keyof typeof KEY_HEADERS): Type<CanActivate> {
  class KeyGuard implements CanActivate {
    constructor(@Inject(CONFIG) private readonly config: Config) {}

    canActivate(context: ExecutionContext): boolean {
      const { headers } = context.switchToHttp().getRequest<IncomingMessage>();
      if (sameSecret(headers[header.toLowerCase()], this.config.secrets[KEY_HEADERS[header]])) return true;
      throw new UnauthorizedException(`The ${header} header is missing or wrong.`);
    }
  }
  return mixin(KeyGuard);
}

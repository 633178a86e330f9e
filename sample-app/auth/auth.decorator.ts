import { applyDecorators, createParamDecorator, UseGuards } from '@nestjs/common';
import { ApiBearerAuth, ApiSecurity } from '@nestjs/swagger';
import type { Caller } from './auth.service.js';
import { JwtGuard } from './jwt.guard.js';
import { keyGuard, type KEY_HEADERS } from './key.guard.js';

export const RequireToken = (): ClassDecorator => applyDecorators(UseGuards(JwtGuard), ApiBearerAuth());

export const RequireKey = (header: keyof typeof KEY_HEADERS): ClassDecorator =>
  applyDecorators(UseGuards(keyGuard(header)), ApiSecurity(header));

/** The `sub` of the request's token. */
export const CallerId = createParamDecorator(
  (_data, context) => context.switchToHttp().getRequest<{ user: Caller }>().user.sub,
);

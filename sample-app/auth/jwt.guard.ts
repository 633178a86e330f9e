import type { IncomingMessage } from 'node:http';
import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { AuthService, type Caller } from './auth.service.js';

/** An ordinary authentication guard. It knows nothing of the limiter, which runs before and after it. */
@Injectable()
export class JwtGuard implements CanActivate {
  constructor(private readonly auth: AuthService) {}

  canActivate(context: ExecutionContext): boolean {
    const request = context.switchToHttp().getRequest<IncomingMessage & { user?: Caller }>();
    const token = /^bearer\s+(\S+)$/i.exec(request.headers.authorization ?? '')?.[1];
    request.user = this.auth.verify(token ?? '');
    return true;
  }
}

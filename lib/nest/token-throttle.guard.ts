import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { PASSAGE, type PassageHolder, type Verdict } from './passage.js';

/**
 * Runs the policies that come after authentication. The module puts it behind every other guard.
 * One that an app binds itself may stand before its authentication, and so leaves the work to that one.
 */
@Injectable()
export class TokenThrottleGuard implements CanActivate {
  /** @internal It is stored on handlers, which all apps in a process share, so it holds no app's state. */
  static readonly last = new TokenThrottleGuard();

  canActivate(context: ExecutionContext & PassageHolder): Verdict {
    return this !== TokenThrottleGuard.last || (context[PASSAGE]?.afterAuth() ?? true);
  }
}

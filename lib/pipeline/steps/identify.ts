import type { Call } from '../call.js';
import type { Point } from '../phases.js';
import type { Step } from '../pipeline.js';

/** A user-supplied function may need what middleware has yet to set. The request is then left to the first guard. */
function atGate(call: Call): void {
  const { caller } = call;
  try {
    caller.identify();
    call.isLimited = !caller.isExempt && caller.isKnownAtGate;
  } catch {
    call.isLimited = false;
  }
}

function afterMiddleware(call: Call): void {
  try {
    call.caller.identify();
  } catch (error) {
    if (call.isGuarded) call.fail(error);
  }
  call.isLimited = !call.caller.isExempt;
}

function afterAuth(call: Call): void {
  try {
    if (call.host.skip !== undefined) call.caller.askSkip();
  } catch (error) {
    call.fail(error);
  }
  call.isLimited = !call.caller.isExempt;
}

function atHandler(call: Call): void {
  call.isLimited = !call.caller.isExempt;
}

/** The first step of each point. It finds the client's IP address, and whether the client is exempt. */
export const IDENTIFY: Record<Point, Step> = {
  gate: atGate,
  beforeAuth: afterMiddleware,
  afterAuth,
  handler: atHandler,
  unguarded: afterMiddleware,
};

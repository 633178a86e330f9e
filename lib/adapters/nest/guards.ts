import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { ApplicationConfig, ExternalContextCreator, NestContainer } from '@nestjs/core';
import { broken, rely } from '../reliance.js';
import { bind, type End } from './enhancers.js';
import { CORE, keys, readMetadata } from './internals.js';

/** An `APP_GUARD` would run after those of the root module and of modules imported earlier. */
export function runFirst(config: ApplicationConfig, guard: CanActivate): void {
  config.getGlobalGuards().unshift(guard);
  rely(config.getGlobalGuards()[0] === guard, {
    on: CORE,
    that: 'getGlobalGuards() returns the list itself',
  });
}

export const hasGlobalGuard = (
  config: ApplicationConfig,
  type: abstract new (...args: never[]) => object,
): boolean => config.getGlobalGuards().some((guard) => guard instanceof type);

export function bindGuard(target: object, guard: CanActivate, end: End): void {
  bind(keys.GUARDS_METADATA, target, guard, end);
}

export const lastGuardOf = (callback: object): unknown =>
  readMetadata<unknown[]>(keys.GUARDS_METADATA, callback)?.at(-1);

/** Has Nest run a handler of no app, to see that guards which are bound as above run in order on one context. */
export async function checkGuardOrder(): Promise<void> {
  const reliance = {
    on: CORE,
    that: "global guards, a class's and a handler's run in that order, and share one ExecutionContext",
  };
  const seen = new Map<ExecutionContext, string[]>();
  const guard = (name: string): CanActivate => ({
    canActivate(context) {
      seen.set(context, [...(seen.get(context) ?? []), name]);
      return true;
    },
  });
  class Probe {
    handle(this: void): void {}
  }
  try {
    const config = new ApplicationConfig();
    runFirst(config, guard('global'));
    bindGuard(Probe, guard('class'), 'last');
    bindGuard(Probe.prototype.handle, guard('handler'), 'last');
    const creator = ExternalContextCreator.fromContainer(new NestContainer(config));
    await creator.create(new Probe(), Probe.prototype.handle, 'handle')();
  } catch (error) {
    throw broken(reliance, error);
  }
  rely(seen.size === 1 && [...seen.values()].join() === 'global,class,handler', reliance);
}

import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { Handler } from '../../routes/route.js';
import { tryOut } from '../reliance.js';
import { CORE } from './internals.js';

/** A method of a controller or a provider. */
export type Method = Pick<Handler, 'methodName' | 'callbacks'> & { readonly type: Type };

/** A handler as Nest knows it, without the limiter's decorators. */
export type NestHandler = Omit<Handler, 'places'> & Method;

export function methodsOf(wrappers: Iterable<{ instance: unknown }>): Method[] {
  const scanner = new MetadataScanner();
  // An alias provides an instance a second time.
  return [...new Set(Array.from(wrappers, ({ instance }) => instance))].flatMap((instance) => {
    const prototype = typeof instance === 'object' && instance !== null && Reflect.getPrototypeOf(instance);
    if (!prototype) return [];
    const type = prototype.constructor as Type;
    return scanner.getAllMethodNames(prototype).map((methodName) => {
      const own: unknown = Reflect.getOwnPropertyDescriptor(instance, methodName)?.value;
      const callbacks = [
        Reflect.get(prototype, methodName) as object,
        ...(typeof own === 'function' ? [own] : []),
      ];
      return { type, methodName, callbacks };
    });
  });
}

export const providerMethods = (modules: ModulesContainer): Method[] =>
  methodsOf([...modules.values()].flatMap(({ providers }) => [...providers.values()]));

export const allMethods = (modules: ModulesContainer): Method[] =>
  methodsOf([...modules.values()].flatMap((it) => [...it.controllers.values(), ...it.providers.values()]));

/** Checks that the modules can be read, by finding a provider that is known to be in one. */
export function checkModules(modules: ModulesContainer, provider: Type): void {
  tryOut({ on: CORE, that: "ModulesContainer shows each module's controllers and providers" }, () =>
    [...modules.values()].some(
      ({ controllers, providers, metatype }) =>
        providers.get(provider)?.instance && controllers instanceof Map && typeof metatype === 'function',
    ),
  );
}

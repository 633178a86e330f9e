import type { MiddlewareConsumer, NestModule } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Middleware } from '../../core/http.js';
import { isCors, NO_CORS_HEADERS } from '../http/cors.js';
import type { Reliances } from '../reliance.js';
import { CORE } from './internals.js';

/** Shows `listener` the CORS middleware that modules apply, before Nest hides it in a class. */
export function onModuleCors(
  modules: ModulesContainer,
  reliances: Reliances,
  listener: (cors: Middleware) => void,
): void {
  for (const { instance } of modules.values()) {
    const module = instance as Partial<NestModule>;
    const configure = module.configure?.bind(module);
    if (configure === undefined) continue;
    const configured = reliances.expectCall({
      on: CORE,
      that: "configure() is looked up on a module's instance as the app starts",
      lesserLoss: `If a module applies CORS middleware: ${NO_CORS_HEADERS}`,
    });
    module.configure = (consumer): unknown => {
      configured();
      const apply = consumer.apply.bind(consumer);
      consumer.apply = (...all): ReturnType<MiddlewareConsumer['apply']> => {
        for (const middleware of all.flat()) if (isCors(middleware)) listener(middleware);
        return apply(...all);
      };
      return configure(consumer);
    };
  }
}

import type { Reliance, Reliances } from '../reliance.js';
import { contexts, CORE, pipes } from './internals.js';

type Step = (...args: unknown[]) => unknown;

const MAKES_ARGUMENTS: Reliance = {
  on: CORE,
  that: "a handler's arguments come from PipesConsumer.apply() and ContextUtils.getCustomFactory()",
  lesserLoss: 'A request that a pipe rejects keeps its estimated cost',
};

const errors = new WeakSet<object>();
let isInstalled = false;

function note(error: unknown): void {
  if (typeof error === 'object' && error !== null) errors.add(error);
}

/** `step`, with what it throws or rejects with noted. */
const noting = (step: Step): Step =>
  function (this: unknown, ...args) {
    try {
      const result = step.apply(this, args);
      if (result instanceof Promise) result.catch(note);
      return result;
    } catch (error) {
      note(error);
      throw error;
    }
  };

/** Whether a pipe or a parameter's decorator has just thrown it, so that the handler never started. */
export const cameFromArguments = (error: unknown): boolean => errors.delete(error as object);

/** Makes `cameFromArguments` work. Nest runs the pipes and the handler as one step. Call it before routes are mapped. */
export function watchArguments(reliances: Reliances): void {
  const consumer = pipes.PipesConsumer?.prototype as unknown as { apply?: Step } | undefined;
  const utils = contexts.ContextUtils?.prototype as unknown as { getCustomFactory?: Step } | undefined;
  const { apply } = consumer ?? {};
  const { getCustomFactory } = utils ?? {};
  reliances.check(apply && getCustomFactory, MAKES_ARGUMENTS);
  if (isInstalled || !apply || !getCustomFactory) return;
  isInstalled = true;
  consumer!.apply = noting(apply);
  utils!.getCustomFactory = function (this: unknown, ...args) {
    return noting(getCustomFactory.apply(this, args) as Step);
  };
}

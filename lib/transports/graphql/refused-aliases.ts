import { inBackground } from '../../core/background.js';
import { errorPrototypeOf, type Info, type Resolver, type Schema } from './schema.js';

/** An error that already says where it is. For any other, the server makes a new one, with a costly stack trace. */
function locate(result: unknown, prototype: object, { path, fieldNodes }: Info): unknown {
  if (!(result instanceof Error && 'extensions' in result) || path.prev !== undefined) return result;
  const error = Object.create(prototype) as Record<string, unknown>;
  const locations = [];
  for (const { loc } of fieldNodes)
    if (loc) locations.push({ line: loc.startToken.line, column: loc.startToken.column });
  // One by one, since `Object.assign` takes longer than the server does to run a field.
  error.message = error.stack = result.message;
  error.extensions = result.extensions;
  error.locations = locations;
  error.path = [path.key];
  error.originalError = result;
  return error;
}

/**
 * A field's arguments as they are written; undefined if the server keeps no locations. Their values may be far larger,
 * since any number of aliases can name one variable.
 */
function argumentsOf({ fieldNodes }: Info): string | undefined {
  // An app that calls a resolver by itself may give it no nodes.
  const nodes = fieldNodes?.[0]?.arguments;
  if (nodes === undefined) return undefined;
  if (nodes.length === 0) return '';
  const [first, last] = [nodes[0]!.loc, nodes.at(-1)!.loc];
  return first && last && first.source.body.slice(first.start, last.end);
}

const isAlike = ({ reach, args }: LastRefusal, info: Info): boolean =>
  reach === 'any arguments' || (args !== undefined && args === argumentsOf(info));

/** Whether every alias of a refused field would be refused alike, or only those with the same arguments. */
export type RefusalReach = 'any arguments' | 'these arguments';

interface LastRefusal {
  readonly reach: RefusalReach;
  readonly args: string | undefined;
  readonly context: unknown;
  readonly variables: unknown;
  readonly result: Promise<unknown>;
}

/**
 * Answers the further aliases of a field that has just been refused with that same refusal, so that a refused
 * document costs less than an admitted one. They would make the same hits at the same moment. They may share one
 * event, and then count once towards a ban.
 */
export function sharingRefusals(
  resolve: Resolver,
  schema: Schema,
  reachOf: (info: Info) => RefusalReach | undefined,
): Resolver {
  const prototype = errorPrototypeOf(schema);
  let last: LastRefusal | undefined;
  return (parent, args, context, info) => {
    const isOfExecution =
      last !== undefined && last.context === context && last.variables === info.variableValues;
    if (isOfExecution && isAlike(last!, info))
      return last!.result.then((result) => locate(result, prototype, info));
    const result = resolve(parent, args, context, info);
    const reach = reachOf(info);
    if (reach === undefined) return result;
    if (last === undefined) inBackground(() => setImmediate(() => (last = undefined)));
    last = {
      reach,
      args: argumentsOf(info),
      context,
      variables: info.variableValues,
      result: Promise.resolve(result),
    };
    return result;
  };
}

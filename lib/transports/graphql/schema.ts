import type { Route } from '../../routes/route.js';
import type { Definition } from './documents.js';

/** What the limiter uses of a resolver's `info`. */
export interface Info {
  readonly schema: Schema;
  readonly fieldName: string;
  readonly operation: Definition;
  readonly fragments: Readonly<Record<string, Definition>>;
  readonly variableValues: unknown;
  readonly path: { readonly key: string; readonly prev: unknown };
  readonly fieldNodes: readonly {
    readonly loc?: { readonly startToken: { line: number; column: number } };
    readonly arguments?: readonly {
      readonly loc?: { readonly start: number; readonly end: number; readonly source: { body: string } };
    }[];
  }[];
}

export type Resolver = (...args: [parent: unknown, args: unknown, context: unknown, info: Info]) => unknown;

type Root = 'Query' | 'Mutation' | 'Subscription';
type RootType =
  { getFields(): Record<string, { resolve?: Resolver; subscribe?: Resolver }> } | null | undefined;

export interface Schema extends Record<`get${Root}Type`, () => RootType> {
  getType(name: 'String'): { parseValue(value: unknown): unknown };
}

/** Replaces the function that runs a root field, or that starts a subscription. */
export function wrapField(schema: Schema, { name }: Route, wrap: (resolve: Resolver) => Resolver): void {
  const [root, fieldName] = name.split('.') as [Root, string];
  const field = schema[`get${root}Type`]()?.getFields()[fieldName];
  const property = root === 'Subscription' ? 'subscribe' : 'resolve';
  if (field?.[property] !== undefined) field[property] = wrap(field[property]);
}

/** The class of errors that the schema's own copy of `graphql` uses, which this package does not import. */
export function errorPrototypeOf(schema: Schema): object {
  try {
    schema.getType('String').parseValue(0);
  } catch (error) {
    return Object.getPrototypeOf(error) as object;
  }
  return Error.prototype;
}

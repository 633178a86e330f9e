import type { BatchedDocuments } from '../../transports/graphql/batched-documents.js';
import type { Document } from '../../transports/graphql/documents.js';
import { errorPropertiesOf } from '../../transports/graphql/refusal-error.js';
import { errorPrototypeOf, type Schema } from '../../transports/graphql/schema.js';
import { requestOf, type Context } from './context.js';

/** The options by which Apollo and Mercurius take batches, and show each document before it runs. */
export interface BatchOptions {
  readonly schema?: Schema;
  readonly allowBatchedHttpRequests?: boolean;
  readonly plugins?: readonly unknown[];
  readonly allowBatchedQueries?: boolean;
  readonly hooks?: { readonly preExecution?: unknown };
}

type MakeContext = (...args: unknown[]) => Promise<unknown>;

/** Wraps the `context` option, which is the one hook that both servers run before any document of a batch. */
export function cappingBatches(
  options: BatchOptions,
  batches: BatchedDocuments,
  context: MakeContext,
): MakeContext {
  const { allowBatchedHttpRequests, allowBatchedQueries, schema } = options;
  if (!allowBatchedHttpRequests && !allowBatchedQueries) return context;
  return async (...args) => {
    const error = batches.errorFor(requestOf(args[0] as Context));
    if (error === undefined) return context(...args);
    if (!allowBatchedHttpRequests) throw error;
    // Apollo takes the status only from an error of GraphQL's own class.
    throw graphqlErrorOf(schema, error.message, { ...error.extensions, http: { status: error.status } });
  };
}

function graphqlErrorOf(schema: Schema | undefined, message: string, extensions: object): Error {
  const error = Object.create(schema ? errorPrototypeOf(schema) : Error.prototype) as Error;
  return Object.assign(error, { message, stack: message, extensions });
}

/** The options to add, so that the documents of a batch are counted. */
export function countingBatches(options: BatchOptions, batches: BatchedDocuments): BatchOptions {
  const { schema, plugins = [], hooks } = options;
  async function check(context: Context, document: Document, more?: object): Promise<void> {
    const refusal = await batches.receive(requestOf(context), document);
    if (refusal === undefined) return;
    const { message, extensions } = errorPropertiesOf(refusal);
    throw graphqlErrorOf(schema, message, { ...extensions, ...more });
  }

  if (options.allowBatchedHttpRequests) {
    const listener = {
      // Without a status of its own, the error would make that of the whole batch 500.
      didResolveOperation: ({ contextValue, document }: { contextValue: Context; document: Document }) =>
        check(contextValue, document, { http: { status: 200 } }),
    };
    return { plugins: [...plugins, { requestDidStart: () => Promise.resolve(listener) }] };
  }
  if (!options.allowBatchedQueries) return {};
  const preExecution = (_schema: unknown, document: Document, context: Context): Promise<void> =>
    check(context, document);
  return { hooks: { ...hooks, preExecution: [preExecution, hooks?.preExecution ?? []].flat() } };
}

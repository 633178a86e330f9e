import type { HttpRequest } from '../../core/http.js';
import { linkingRequest } from '../../graphql/context.js';
import { errorMembersOf } from '../../graphql/refusal-error.js';
import { errorPrototypeOf, type Schema } from '../../graphql/schema.js';
import type { Connections } from '../../graphql/socket-documents.js';

interface Connection {
  readonly extra: { readonly request: HttpRequest };
}

type Hook = (connection: Connection, id: string, payload: { query: string }, ...rest: unknown[]) => unknown;

/** The options of graphql-ws that see a document before it is parsed, and once it has proved valid. */
export interface GraphqlWsHooks {
  readonly onSubscribe?: Hook;
  readonly context: Hook;
}

/** Counts the documents on Apollo's graphql-ws. */
export function countingGraphqlWs(
  hooks: GraphqlWsHooks,
  schema: Schema,
  connections: Connections,
): GraphqlWsHooks {
  const errorPrototype = errorPrototypeOf(schema);
  return {
    async onSubscribe(...args) {
      const [connection, , { query }] = args;
      const documents = connections.of(connection.extra.request);
      const refusal = await documents.receive(query);
      if (refusal !== undefined)
        return [Object.assign(Object.create(errorPrototype) as object, errorMembersOf(refusal))];
      const answer = await documents.during(() => hooks.onSubscribe?.(...args));
      if (!(answer && typeof answer === 'object' && 'contextValue' in answer)) return answer;
      // An app that builds the context here is not asked for one later.
      return { ...answer, contextValue: await linkingRequest(() => answer.contextValue)(connection) };
    },
    context: (...args) => connections.of(args[0].extra.request).during(() => hooks.context(...args)),
  };
}

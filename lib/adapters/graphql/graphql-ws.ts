import type { HttpRequest } from '../../core/http.js';
import { errorPropertiesOf } from '../../transports/graphql/refusal-error.js';
import { errorPrototypeOf, type Schema } from '../../transports/graphql/schema.js';
import type { SocketDocuments } from '../../transports/graphql/socket-documents.js';
import { rely } from '../reliance.js';
import { linkingRequest } from './context.js';

interface Connection {
  readonly extra?: { readonly request?: HttpRequest };
}

type Hook = (connection: Connection, ...rest: unknown[]) => unknown;

/** The option of graphql-ws that sees a document before it is parsed. */
export interface GraphqlWsHooks {
  readonly onSubscribe?: Hook;
}

/** Counts the documents on Apollo's graphql-ws. */
export function countingGraphqlWs(
  own: GraphqlWsHooks,
  schema: Schema | undefined,
  documents: SocketDocuments,
): GraphqlWsHooks {
  const errorPrototype = schema ? errorPrototypeOf(schema) : Error.prototype;
  return {
    async onSubscribe(connection, ...rest) {
      const request = connection.extra?.request;
      rely(request, { on: 'graphql-ws', that: 'a connection has its upgrade request as extra.request' });
      const refusal = await documents.receive(request);
      if (refusal !== undefined)
        return [Object.assign(Object.create(errorPrototype) as object, errorPropertiesOf(refusal))];
      const answer = await own.onSubscribe?.(connection, ...rest);
      if (!(answer && typeof answer === 'object' && 'contextValue' in answer)) return answer;
      // An app that builds the context here is not asked for one later.
      return { ...answer, contextValue: await linkingRequest(() => answer.contextValue)(connection) };
    },
  };
}

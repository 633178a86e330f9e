import type { HttpRequest } from '../../core/http.js';
import type { BatchedDocuments } from '../../transports/graphql/batched-documents.js';
import type { Document } from '../../transports/graphql/documents.js';
import type { FieldCap } from '../../transports/graphql/field-cap.js';
import type { GraphqlFields } from '../../transports/graphql/fields.js';
import type { Info, Schema } from '../../transports/graphql/schema.js';
import type { SocketDocuments } from '../../transports/graphql/socket-documents.js';
import type { Call } from '../../pipeline/call.js';
import type { Route } from '../../routes/route.js';
import { rely, type Reliance } from '../reliance.js';
import { cappingBatches, countingBatches, type BatchOptions } from './batches.js';
import { asSeenIn, linkingRequest, requestOf, type Context } from './context.js';
import { countingGraphqlWs, type GraphqlWsHooks } from './graphql-ws.js';
import { countMercuriusSockets, type Fastify } from './mercurius.js';
import { countingOperations, type OnOperation } from './subscriptions-transport-ws.js';

type Transport =
  { context?: unknown; onSubscribe?: GraphqlWsHooks['onSubscribe']; onOperation?: OnOperation } | boolean;

/** What Nest's GraphQL module starts its driver with. */
export interface DriverOptions extends BatchOptions {
  context?: unknown;
  validationRules?: unknown[] | ((...args: unknown[]) => unknown[]);
  subscriptions?: { 'graphql-ws'?: Transport; 'subscriptions-transport-ws'?: Transport };
  readonly installSubscriptionHandlers?: boolean;
  /** Mercurius's counterpart of `subscriptions`. */
  readonly subscription?: unknown;
  /** False if Mercurius is to serve nothing itself. */
  readonly routes?: boolean;
  readonly path?: string;
}

/** The app that Mercurius runs in. */
export interface MercuriusHost {
  readonly app: Fastify;
  /** Fastify's request for one of Node's, if it came by the route at `url`. */
  requestAt(raw: HttpRequest, url: string): HttpRequest | undefined;
}

export interface DriverParts {
  /** The routes of the root fields. */
  readonly routes: readonly Route[];
  readonly fields: GraphqlFields;
  readonly documents: SocketDocuments;
  readonly batches: BatchedDocuments;
  readonly cap: FieldCap;
  /** Undefined on any adapter but Fastify's. */
  readonly mercurius: MercuriusHost | undefined;
}

const GETS_SCHEMA: Reliance = {
  on: '@nestjs/graphql',
  that: "GraphQLModule gets the schema from its driver's generateSchema()",
};

const optionsOf = (transport: Transport): Exclude<Transport, boolean> => ({ ...(transport as object) });

/** Connects Apollo's and Mercurius's drivers to the limiter, through the options that they start with. */
export class GraphqlDrivers {
  /** The contexts of operations that had too many fields. */
  private readonly oversize = new WeakMap<object, Error>();
  /** Whether there are fields whose end matters, and no schema has come to show it. A gateway's driver gets none. */
  private lacksSchema: boolean;
  /** The path of each schema's endpoint. */
  private readonly paths = new WeakMap<Schema, string>();

  constructor(private readonly parts: DriverParts) {
    this.lacksSchema = parts.routes.some(({ needsEnd }) => needsEnd);
  }

  /** Takes the schema that is served at `path`. */
  watch(schema: Schema, path: string): void {
    const { routes, fields } = this.parts;
    this.lacksSchema = false;
    this.paths.set(schema, path);
    for (const route of routes) fields.watch(schema, route);
  }

  /** A field has a route for each endpoint. In a schema that the app has made of another, one that is limited counts. */
  routeOf(routes: readonly Route[], { schema }: Info): Route {
    const path = this.paths.get(schema);
    return (
      routes.find((it) => it.path === path) ?? routes.find((it) => it.exemption === undefined) ?? routes[0]!
    );
  }

  /** The options with which a driver links each context to its request, and counts and caps documents. */
  instrument(options: DriverOptions): DriverOptions {
    const { documents, batches, cap, mercurius } = this.parts;
    const { context, validationRules = [] } = options;
    if (options.subscription && options.routes !== false && mercurius) {
      countMercuriusSockets(mercurius.app, options.path || '/graphql', cap, (raw, url) => {
        const request = mercurius.requestAt(raw, url);
        return request && (() => documents.receive(request));
      });
    }
    return {
      ...options,
      ...countingBatches(options, batches),
      ...(options.subscriptions && { subscriptions: this.transportsOf(options) }),
      context: cappingBatches(options, batches, linkingRequest(context)),
      validationRules: Array.isArray(validationRules)
        ? [...validationRules, cap.rule]
        : (...args: unknown[]) => [...validationRules(...args), cap.rule],
    };
  }

  /** The `Call` for a field, from its resolver's arguments. */
  callOf([, args, context, info]: [unknown, unknown, Context | undefined, Info]): Call {
    rely(!this.lacksSchema, GETS_SCHEMA);
    const oversize = context && this.oversize.get(context);
    if (oversize) throw oversize;
    return this.parts.fields.callOf(args, info, requestOf(context), (request) => asSeenIn(context, request));
  }

  private transportsOf({ schema, context, subscriptions }: DriverOptions): DriverOptions['subscriptions'] {
    const { documents, cap } = this.parts;
    const transports = { ...subscriptions };
    const { 'graphql-ws': current, 'subscriptions-transport-ws': legacy } = transports;
    if (current) {
      const own = optionsOf(current);
      const linked = { ...own, context: this.capping(linkingRequest(own.context ?? context)) };
      transports['graphql-ws'] = { ...linked, ...countingGraphqlWs(own, schema, documents) };
    }
    if (legacy) {
      const own = optionsOf(legacy);
      transports['subscriptions-transport-ws'] = {
        ...own,
        onOperation: countingOperations(own.onOperation, cap, documents),
      };
    }
    return transports;
  }

  /** Under Nest 11, graphql-ws takes no validation rule. It does show the `context` option what it is about to run. */
  private capping(context: (...args: unknown[]) => Promise<unknown>): typeof context {
    const { cap } = this.parts;
    return async (...args) => {
      const made = (await context(...args)) as object;
      const execution = args.at(-1) as { document?: Document } | undefined;
      rely(execution?.document, {
        on: 'graphql-ws',
        that: 'the context option gets the document in its last argument',
      });
      const error = cap.errorFor(execution.document);
      if (error === undefined) return made;
      execution.document = cap.cutDown(execution.document);
      const refused = { ...made };
      this.oversize.set(refused, error);
      return refused;
    };
  }
}

import type { Switches } from '../../limiter/switches.js';
import type { Route } from '../../routes/route.js';
import { namedFields, Walk, type Document } from './documents.js';

/** Fields and fragments at the root of a document, limited or not. `maxGraphqlFields` can raise it. */
const MAX_ROOT_SELECTIONS = 2000;
const MAX_FRAGMENT_DEPTH = 100;

function errorOf(message: string): Error {
  const extensions = { code: 'GRAPHQL_VALIDATION_FAILED' };
  // eslint-disable-next-line no-restricted-syntax -- It is a response to the client.
  return Object.assign(new Error(message), {
    stack: message,
    extensions,
    toJSON: () => ({ message, extensions }),
  });
}

/** Refuses a document whose root is too large as a whole, before the costly work of validating it. */
export class FieldCap {
  private readonly guarded: ReadonlySet<string>;
  private readonly limited: ReadonlySet<string>;

  constructor(
    routes: readonly Route[],
    private readonly maxFields: number,
    private readonly switches: Switches,
  ) {
    this.guarded = new Set(routes.map(({ name }) => name));
    this.limited = new Set(routes.filter(({ exemption }) => exemption === undefined).map(({ name }) => name));
  }

  /** A validation rule. */
  readonly rule = (context: { reportError(error: Error): void }): object => ({
    Document: (document: Document): void => {
      const error = this.errorFor(document);
      if (error === undefined) return;
      context.reportError(error);
      // A rule cannot stop the others, but it can leave them nothing to visit. No server keeps an invalid document.
      document.definitions = [];
    },
  });

  /** Undefined if the document may run. */
  errorFor(document: Document): Error | undefined {
    if (this.switches.enforcement !== 'on') return undefined;
    const walk = new Walk();
    const limited = namedFields(document, walk).filter(([name]) => this.limited.has(name));
    const keys = new Set(limited.map(([, { alias, name }]) => (alias ?? name!).value));
    const maxSelections = Math.max(MAX_ROOT_SELECTIONS, 2 * this.maxFields);
    if (keys.size > this.maxFields)
      return errorOf(`A document may have at most ${this.maxFields} rate-limited root fields.`);
    if (walk.selections > maxSelections)
      return errorOf(`A document may have at most ${maxSelections} fields and fragments at its root.`);
    if (walk.depth > MAX_FRAGMENT_DEPTH)
      return errorOf(`The fragments at a document's root may be nested at most ${MAX_FRAGMENT_DEPTH} deep.`);
    return undefined;
  }

  /** For a transport that takes no rule: the document cut down to one field, which the guard is to refuse. */
  cutDown(document: Document): Document {
    const [, field] = namedFields(document).find(([name]) => this.guarded.has(name)) ?? [];
    if (field === undefined) return document;
    const selectionSet = { kind: 'SelectionSet', selections: [{ ...field, directives: [] }] };
    return {
      ...document,
      definitions: document.definitions.map((it) => (it.operation ? { ...it, selectionSet } : it)),
    };
  }
}

import { digest } from '../core/digest.js';
import type { HttpRequest, Params, RequestSource } from '../core/http.js';
import type { Notices } from '../core/log.js';
import { memoize } from '../core/memoize.js';
import { configError, invalid } from '../core/validation.js';
import type { Policy, SubjectId } from '../policy/policy.js';
import type { Route } from '../routes/route.js';
import { addressSubject } from './address.js';
import { Credentials } from './credential.js';
import { textOf } from './identifier.js';

const BEARER = /^\s*bearer\s+([^\s,]+)/i;

const digestOf = (text: string | undefined): string | undefined => (text === undefined ? text : digest(text));

/** A request, as far as its subjects depend on it. */
export interface SubjectContext extends RequestSource {
  /** It has the subject of the client's IP address. */
  readonly caller: { readonly address: string };
  /** The arguments of a GraphQL field. */
  readonly args?: unknown;
}

export const bearerSubjectOf = ({ headers }: HttpRequest): string | undefined =>
  digestOf(BEARER.exec(headers.authorization ?? '')?.[1]);

/** Which bucket of a subject a route's requests go to. */
export function partitionOf({ per }: Policy, { identity }: Route, params: Params | undefined): string {
  if (per === 'subject') return '';
  const names = per === 'url' ? Object.keys(params ?? {}).sort() : [];
  // Express gives a wildcard's value as a list of segments, and Fastify as a string.
  const values = names.map((name) => [params![name]].flat().join('/').toLowerCase().replace(/\/$/, ''));
  return digest(JSON.stringify([identity, ...values]), 11);
}

/** Turns a request, or an identifier as people know it, into the subject that a store may see. */
export class Subjects {
  private readonly credentials: Credentials;
  /** Remembering these hashes gains 5% on Fastify. Only an authenticated request can add one. */
  private readonly afterAuth = memoize((id) => digest(id));

  constructor(
    private readonly settings: {
      readonly credential?: (request: HttpRequest) => SubjectId;
      readonly ipv6Prefix: number;
    },
    notices: Notices,
  ) {
    this.credentials = new Credentials(settings.credential, notices);
  }

  /** Undefined if the request has no key for the policy. */
  ofRequest({ by, key, name, stage }: Policy, context: SubjectContext): string | undefined {
    if (by === 'ip') return context.caller.address;
    if (by === 'bearer') return bearerSubjectOf(context.incoming);
    const { request, args } = context;
    const { address } = context.caller;
    if (by === 'token') {
      const id = this.credentials.idOf(request);
      return id === undefined ? digestOf(this.credentials.standInFor(request, address)) : this.afterAuth(id);
    }
    const text = textOf(key!(request, { address, args }), `The key of policy '${name}'`);
    // An object where a key was expected is no key of anyone's.
    if (text === null) return this.ofAddress(address);
    return text !== undefined && stage === 'after-auth' ? this.afterAuth(text) : digestOf(text);
  }

  /** The subject as the app knows it, for a listener of events. */
  idOf(
    { by, key, name }: Policy,
    { request, caller: { address }, args }: SubjectContext,
  ): string | undefined {
    if (by === 'ip') return address;
    return (
      (by === 'token' ? this.credentials.idOf(request) : textOf(key?.(request, { address, args }), name)) ??
      undefined
    );
  }

  /** Replaces a key that could not be read, so that the request counts and unrelated clients do not share a bucket. */
  ofAddress(address: string): string {
    return digest(`address ${address}`);
  }

  ofPlain(policy: Policy, subject: SubjectId): string {
    const text = textOf(subject, 'A subject');
    if (!text) throw invalid(`The subject for policy '${policy.name}'`, 'a string or a number', subject);
    if (policy.by === 'bearer') return digest(BEARER.exec(text)?.[1] ?? text);
    if (policy.stage === 'after-auth') return this.afterAuth(text);
    if (policy.by !== 'ip') return digest(policy.origin?.spell?.(text) ?? text);
    const address = addressSubject(text, this.settings.ipv6Prefix);
    if (address !== undefined) return address;
    throw configError('RL_INVALID_OPTION', `The subject for policy '${policy.name}' must be an IP address.`);
  }
}

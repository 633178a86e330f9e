import { appended } from '../../core/arrays.js';
import { InternalError } from '../../core/codes.js';
import type { AnyRequest } from '../../core/http.js';
import { atOnce } from '../../core/maybe-promise.js';
import { configError, invalid, readFunction } from '../../core/validation.js';
import type { CallerInfo } from '../../policy/policy.js';
import { MAX_ACCOUNT_LENGTH, MAX_ACCOUNTS, MAX_DEPTH, MAX_VALUES, UnreadableLogin } from './limits.js';
import { bodyOf, parsedBodyOf } from './request-body.js';

export type AccountFunction = (request: AnyRequest, caller: CallerInfo) => string | number | null | undefined;

/** The accounts that an attempt names. The limiter cannot know which of several the app will read. */
export interface Naming {
  /** As they were typed. The list ends at one more than `MAX_ACCOUNTS`. */
  readonly accounts: readonly string[];
  /** Whether the only account is the user of Basic authentication. */
  readonly isBasic?: boolean;
  /** Set if the input is past a limit. There are no accounts then. */
  readonly problem?: UnreadableLogin;
}

/** With `'unread'`, a user-supplied function fails if it reads the body, and may still find its account in a header. */
export type AccountFinder = (request: AnyRequest, caller: CallerInfo, body?: 'unread') => Naming;

export const NOBODY: Naming = { accounts: [] };

type Properties = Record<string, unknown>;

interface Submission {
  readonly headers: { readonly authorization?: string; readonly 'content-type'?: string };
  readonly query?: unknown;
}

/** The usual names of the property that has the account, in any case and with or without separators. */
export const USUAL_NAME =
  /^(user([_-]?(name|id|email|login))?|e?[_-]?mail([_-]?address)?|(user([_-]?name)?|login)[_-]?or[_-]?email|email[_-]?or[_-]?(user[_-]?name|phone)|login[_-]?(id|name)|identifier|(phone|mobile)([_-]?number)?)$/i;
/** The properties of a body that may wrap the credentials. */
const WRAPPER = /^(user|credentials|login|auth|session|data|attributes|input|json)$/;

export const isObject = (value: unknown): value is Properties => typeof value === 'object' && value !== null;

/** The first value along `path` that is no object, as Passport reads a field; or else whatever is at its end. */
export function valueAt(source: unknown, path: readonly string[]): unknown {
  if (!isObject(source)) return undefined;
  let value: unknown = source;
  for (const name of path) if (isObject(value)) value = value[name];
  return value;
}

/** As lenient as passport-http, which takes any scheme that has the word, and skips a tab among the credentials. */
export function basicUserOf({ headers: { authorization } }: Submission): string | undefined {
  if (authorization === undefined) return undefined;
  const [scheme = '', ...encoded] = authorization.trim().split(/\s+/);
  if (!/basic/i.test(scheme)) return undefined;
  return Buffer.from(encoded.join(''), 'base64').toString().split(':', 1)[0];
}

/** An input object or a list. What a custom scalar makes, such as an upload or a date, is not searched. */
function isInput(value: unknown): value is Properties {
  if (!isObject(value)) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return Array.isArray(value) || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** One search for accounts. It throws an `UnreadableLogin` at the first limit that the input passes. */
class Search implements Naming {
  accounts = NOBODY.accounts;
  isBasic = false;
  private values = 0;

  /** A name in a list, however deep, is that name to code that turns it into text. */
  add(value: unknown, depth = 0): void {
    if (Array.isArray(value)) {
      this.enter(value.length, depth);
      for (const item of value) this.add(item, depth + 1);
    } else if (value && typeof value !== 'object') this.addText(`${value as string}`);
  }

  /** Calls `visit` for `source`, and for each object in it that only properties which `leadOn` lead to. */
  walk(source: unknown, visit: (object: Properties) => void, leadOn?: RegExp, depth = 0): void {
    if (Array.isArray(source)) {
      this.enter(source.length, depth);
      for (const item of source) if (isInput(item)) this.walk(item, visit, leadOn, depth + 1);
      return;
    }
    if (!isObject(source)) return;
    const names = Object.keys(source);
    this.enter(names.length, depth);
    if (names.length > 0) visit(source);
    for (const name of names)
      if (isInput(source[name]) && (leadOn?.test(name) ?? true))
        this.walk(source[name], visit, leadOn, depth + 1);
  }

  private addText(account: string): void {
    const { accounts } = this;
    if (account.length > MAX_ACCOUNT_LENGTH)
      throw new UnreadableLogin(`The account name is longer than ${MAX_ACCOUNT_LENGTH} characters.`);
    if (accounts.length <= MAX_ACCOUNTS && !accounts.includes(account))
      this.accounts = appended(accounts, account);
  }

  private enter(size: number, depth: number): void {
    this.values += size;
    if (depth >= MAX_DEPTH)
      throw new UnreadableLogin(`The login is nested more than ${MAX_DEPTH} levels deep.`);
    if (this.values > MAX_VALUES) throw new UnreadableLogin(`The login has more than ${MAX_VALUES} values.`);
  }
}

type Strategy = (search: Search, request: Submission, caller: CallerInfo, body?: 'unread') => void;

/** A field is looked for at any depth of a GraphQL field's arguments, or else in the body and the query. */
const byField =
  (path: readonly string[]): Strategy =>
  (search, request, { args }) => {
    if (isObject(args)) return search.walk(args, (input) => search.add(valueAt(input, path)));
    search.add(valueAt(bodyOf(request), path));
    search.add(valueAt(request.query, path));
  };

/**
 * Each usual name counts, or a decoy in one would hide the account in another. The exceptions may be the same for all
 * clients, who must not share a budget: `account` may be a tenant, and in a form or a query `login` may be a button.
 */
const byUsualNames: Strategy = (search, request, { args }) => {
  const lastResorts: unknown[] = [];
  const visitor = (kind: 'data' | 'form') => (object: Properties) => {
    for (const name of Object.keys(object)) {
      const value = object[name];
      if (typeof value === 'boolean') continue;
      if (USUAL_NAME.test(name) || (name === 'login' && kind === 'data')) search.add(value);
      else if (name === 'login' || name === 'account') lastResorts.push(value);
    }
  };
  if (isObject(args)) search.walk(args, visitor('data'));
  else {
    const isForm = /^[^;]*form/i.test(request.headers['content-type'] ?? '');
    search.walk(bodyOf(request), visitor(isForm ? 'form' : 'data'), WRAPPER);
    search.walk(request.query, visitor('form'), WRAPPER);
  }
  if (search.accounts.length === 0) for (const value of lastResorts) search.add(value);
  const submitted = search.accounts.length;
  search.add(basicUserOf(request));
  search.isBasic = submitted === 0 && search.accounts.length > 0;
};

const UNREAD_BODY = {
  get(): never {
    throw new InternalError('The body has not been parsed.');
  },
};

/** The function gets the body as `request.body`, wherever that has been parsed. */
const byFunction =
  (account: AccountFunction): Strategy =>
  (search, request, caller, state) => {
    const value = parsedBodyOf(request) ?? bodyOf(request);
    const isInPlace = state === undefined && value === (request as { body?: unknown }).body;
    const body = state === 'unread' ? UNREAD_BODY : { value };
    const shown: unknown = isInPlace ? request : Object.create(request, { body });
    search.add(atOnce(account(shown, caller), 'account', 'the account itself'));
  };

/** The steps of a `field` such as `'user[email]'`. */
export function readPath(field: string): string[] {
  const path = typeof field === 'string' ? field.trim().replaceAll(']', '').split('[') : [''];
  if (path[0] !== '') return path;
  throw invalid('loginPolicies(): field', "a name such as 'email' or 'user[email]'", field);
}

/** An app that names its `field` does not log in by Basic authentication, which may then be a client's or a proxy's. */
export function readAccountFinder(
  path: readonly string[] | undefined,
  account: AccountFunction | undefined,
): AccountFinder {
  if (account !== undefined && path !== undefined)
    throw configError('RL_INVALID_OPTION', 'loginPolicies() has both field and account. Keep one.');
  let strategy = path === undefined ? byUsualNames : byField(path);
  if (account !== undefined) strategy = byFunction(readFunction(account, 'loginPolicies(): account'));
  return (request: Submission, caller, body) => {
    const search = new Search();
    try {
      strategy(search, request, caller, body);
      return search;
    } catch (error) {
      if (error instanceof UnreadableLogin) return { accounts: [], problem: error };
      throw error;
    }
  };
}

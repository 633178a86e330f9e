import type { IncomingHttpHeaders } from 'node:http';
import { InternalError } from '../../core/codes.js';
import { decompress } from './content-coding.js';
import { MAX_DEPTH, MAX_VALUES, UnreadableLogin } from './limits.js';

type Form = Record<string, unknown>;

/** In any other, the app's parser may read other text than ours. */
const OTHER_CHARSET = /charset\s*=(?!\s*"?(utf-?8|us-ascii|iso-8859-1)\b)/i;

const isForm = (value: unknown): value is Form => typeof value === 'object' && !Array.isArray(value);

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Nests `user[email]`, and makes a list of `email[]`, `email[0]` and a repeated name, as form parsers do. */
function formOf(fields: Iterable<[string, unknown]>): Form {
  const form = Object.create(null) as Form;
  let values = 0;
  for (const [name, value] of fields) {
    const path = name.split(/[[\]]+/, MAX_DEPTH).filter((step) => !/^\d*$/.test(step));
    values += path.length;
    if (values > MAX_VALUES) throw new InternalError('too many values');
    const last = path.pop();
    if (last === undefined || typeof value !== 'string') continue;
    let parent = form;
    for (const step of path) {
      const child = (parent[step] ??= Object.create(null) as Form);
      if (!isForm(child)) throw new InternalError('a name is both a value and a group');
      parent = child;
    }
    const earlier = parent[last];
    if (isForm(earlier)) throw new InternalError('a name is both a value and a group');
    if (Array.isArray(earlier)) earlier.push(value);
    else parent[last] = earlier === undefined ? value : [earlier, value];
  }
  return form;
}

/**
 * A login's JSON or form, or undefined if it is neither. It rejects a body that the app's parser might read in another
 * way, since the account in it would go uncounted.
 */
export async function parseBody(sent: Buffer, headers: IncomingHttpHeaders): Promise<unknown> {
  const type = headers['content-type'] ?? '';
  try {
    if (OTHER_CHARSET.test(type)) throw new InternalError('another charset');
    const bytes = decompress(sent, headers['content-encoding']);
    const text = new TextDecoder().decode(bytes);
    const json = parseJson(text);
    if (!/urlencoded|multipart/i.test(type)) return json;
    if (json !== undefined) throw new InternalError('both JSON and a form');
    if (!/^\s*multipart/i.test(type)) return formOf(new URLSearchParams(text));
    return formOf(await new Response(bytes, { headers: { 'content-type': type } }).formData());
  } catch {
    throw new UnreadableLogin('The body of the login is not well-formed JSON or form data in UTF-8.');
  }
}

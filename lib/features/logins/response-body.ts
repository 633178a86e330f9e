import { rawOf, type HttpResponse } from '../../core/http.js';
import { parseJson } from './body-parser.js';
import { decompress } from './content-coding.js';
import { MAX_BODY_BYTES } from './limits.js';

type Writers = Record<'write' | 'end', (...args: unknown[]) => unknown>;

/** What stands for a body that is too large, or in an unknown encoding. */
export const UNREADABLE = Symbol('unreadable');

const TEXTUAL = /^$|json|^text\/(plain|html)/i;

/** What is written to a response, for a login whose result the limiter gets in no other way. */
export class ResponseBody {
  private readonly chunks: (string | Uint8Array)[] = [];
  private size = 0;

  /** Make it after the request's ending, so that it has the last chunk by the time that the ending is told. */
  constructor(private readonly response: HttpResponse) {
    const raw = rawOf(response) as unknown as Writers;
    const { write, end } = raw;
    raw.write = (...args) => {
      this.add(args[0]);
      return write.apply(raw, args);
    };
    raw.end = (...args) => {
      this.add(args[0]);
      return end.apply(raw, args);
    };
  }

  /** Its JSON, or else its text. Undefined if it is empty or a file. */
  read(): unknown {
    const { response, chunks, size } = this;
    if (size === 0 || !TEXTUAL.test(String(response.getHeader('content-type') ?? ''))) return undefined;
    if (size > MAX_BODY_BYTES) return UNREADABLE;
    try {
      const bytes = Buffer.concat(chunks.map((chunk) => Buffer.from(chunk)));
      const text = decompress(bytes, response.getHeader('content-encoding')).toString();
      const json = parseJson(text);
      return json === undefined ? text : json;
    } catch {
      return UNREADABLE;
    }
  }

  private add(chunk: unknown): void {
    if (typeof chunk !== 'string' && !(chunk instanceof Uint8Array)) return;
    this.size += chunk.length;
    if (this.size <= MAX_BODY_BYTES) this.chunks.push(chunk);
    else this.chunks.length = 0;
  }
}

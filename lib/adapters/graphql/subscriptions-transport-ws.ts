import type { HttpRequest } from '../../core/http.js';
import type { FieldCap } from '../../transports/graphql/field-cap.js';
import { errorPropertiesOf } from '../../transports/graphql/refusal-error.js';
import { BAD_ID, isQuotableId, type SocketDocuments } from '../../transports/graphql/socket-documents.js';
import { rely } from '../reliance.js';
import { linkingRequest } from './context.js';

interface Server {
  specifiedRules: readonly unknown[];
}

interface Params {
  context: unknown;
}

interface Socket {
  readonly upgradeReq: HttpRequest;
  send(text: string, done: () => void): void;
  close(code: number, reason: string): void;
}

export type OnOperation = (this: Server, message: { id: unknown }, params: Params, socket: Socket) => unknown;

/** Counts and caps the documents on Apollo's subscriptions-transport-ws, and links each context to its request. */
export const countingOperations = (
  own: OnOperation | undefined,
  cap: FieldCap,
  documents: SocketDocuments,
): OnOperation =>
  async function (message, params, socket) {
    rely(this?.specifiedRules && socket?.upgradeReq, {
      on: 'subscriptions-transport-ws',
      that: "onOperation is shown the server's specifiedRules and the socket's upgradeReq",
    });
    // Its `validationRules` option would replace the standard rules, which only the server has.
    if (!this.specifiedRules.includes(cap.rule)) this.specifiedRules = [...this.specifiedRules, cap.rule];
    const refusal = await documents.receive(socket.upgradeReq);
    if (refusal !== undefined) {
      // The server sends more than the message only of a list of errors, and then leaves the operation open.
      const complete = (): void =>
        socket.send(JSON.stringify({ type: 'complete', id: message.id }), () => undefined);
      if (isQuotableId(message.id)) setImmediate(complete);
      else socket.close(...BAD_ID);
      // eslint-disable-next-line no-restricted-syntax -- It is a response to the client.
      throw Object.assign(new Error(), { errors: [errorPropertiesOf(refusal)] });
    }
    const answer = own ? await own.call(this, message, params, socket) : params;
    if (typeof answer !== 'object' || answer === null) return answer;
    const context = await linkingRequest(() => (answer as Params).context)(socket.upgradeReq);
    return Object.assign(answer, { context });
  };

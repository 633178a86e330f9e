import type { HttpRequest } from '../../core/http.js';
import type { SocketClient } from '../../transports/websocket/messages.js';

/** The error that a rejected client is sent. */
export interface Denial {
  readonly message: string;
  /** 429 or 503 for a refusal, and 500 for an error. */
  readonly statusCode: number;
}

/** One client's attempt to connect. Each step resolves to undefined if it may go on, and none rejects. */
export interface Attempt {
  beforeAuth(): Promise<Denial | undefined>;
  afterAuth(): Promise<Denial | undefined>;
  /** The connection has closed, or will not be opened. */
  end(): void;
}

export type Admit = (client: SocketClient, handshake: HttpRequest | undefined) => Attempt;

/** Checks a server's new clients before its gateways see them. It calls `connect` for those that are admitted. */
export type Door = (args: unknown[], connect: () => void) => void;

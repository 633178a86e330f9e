import { hash } from 'node:crypto';
import { Cluster, Command, Redis } from 'ioredis';
import { SCRIPT } from './script.lua.js';

const SHA = hash('sha1', SCRIPT);

/** The script's numbers, which it packs if they are few. */
export type Reply = number[] | Buffer;

type WithScript = { rateLimitBuffer(...args: string[]): Promise<Reply> };

export function numbersOf(reply: Reply): number[] {
  if (Array.isArray(reply)) return reply;
  const numbers = new Array<number>(reply.length / 8);
  for (let at = 0; at < numbers.length; at++) numbers[at] = reply.readDoubleBE(8 * at);
  return numbers;
}

export const lacksScript = (error: unknown): boolean => (error as Error).message.startsWith('NOSCRIPT');

/** Calls the script through one ioredis client. `args` are the number of keys, the keys, and the list of numbers. */
export class ScriptClient {
  /** An app's client may put a prefix on keys, or come from another copy of ioredis that takes only its own commands. */
  private readonly takesBareCommands: boolean;

  constructor(private readonly client: Redis | Cluster) {
    client.defineCommand('rateLimit', { lua: SCRIPT });
    this.takesBareCommands =
      !client.options.keyPrefix && (client instanceof Redis || client instanceof Cluster);
  }

  /** Has the server that holds `key` learn the script, by a call whose time is over. */
  async load(key: string): Promise<void> {
    await this.call(['1', key, '[0]']);
  }

  /** Leaves it to ioredis to send the script's text where it is missing, and to follow a Cluster's redirections. */
  call(args: string[]): Promise<Reply> {
    return (this.client as unknown as WithScript).rateLimitBuffer(...args);
  }

  /** Fails where `call` would try again. Preparing for that takes a Cluster's client as long as the call itself. */
  callOnce(args: string[]): Promise<Reply> {
    const { client } = this;
    if (!this.takesBareCommands) return this.call(args);
    const command = new Command('evalsha');
    // They are texts already, and the constructor would take longer over them than their encoding does. V8 would
    // learn to put an array literal in its old generation, where it keeps the keys alive.
    command.args = args.toSpliced(0, 0, SHA);
    const reply = client.isCluster
      ? (client as Cluster).sendCommand(command, undefined, { slot: command.getSlot() })
      : client.sendCommand(command);
    return reply as Promise<Reply>;
  }
}

import type { Redis } from 'ioredis';
import { awaitsReply, socketOf } from '../../adapters/ioredis/internals.js';
import { InternalError } from '../../core/codes.js';

/**
 * A frozen server or a dead route leaves a socket open and silent forever. Time is counted in ticks, between which
 * the event loop reads its sockets, so that a stall of our own drops no connection.
 */
export class Silences {
  /** For each socket that owes an answer: how much it had read, and for how many ticks that has not changed. */
  private readonly sockets = new WeakMap<object, { bytesRead: number; ticks: number }>();

  constructor(private readonly maxTicks: number) {}

  /** Closes the sockets that have been silent for too long. Returns whether any is silent. */
  tick(nodes: readonly Redis[]): boolean {
    let isAnySilent = false;
    for (const node of nodes) {
      const stream = socketOf(node);
      if (stream === undefined) continue;
      const silence = this.sockets.get(stream);
      if (!awaitsReply(node)) this.sockets.delete(stream);
      else if (silence?.bytesRead !== stream.bytesRead) {
        this.sockets.set(stream, { bytesRead: stream.bytesRead, ticks: 0 });
      } else {
        isAnySilent = true;
        if (++silence.ticks >= this.maxTicks) stream.destroy(new InternalError('no answer'));
      }
    }
    return isAnySilent;
  }
}

import type { Settings } from '../options.js';
import { Queue, type Denial, type Turn } from './queue.js';
import { RecentMap } from './recent-map.js';
import { routeKey } from './route-key.js';

const MAX_QUEUES = 1000;

/** Sends each call to the queue for its origin and credential. */
export class Pacer {
  private readonly queues = new RecentMap<Queue>(MAX_QUEUES);

  constructor(private readonly settings: Pick<Settings, 'credential' | 'maxWaitMs' | 'maxQueued'>) {}

  async waitForTurn(request: Request, waitLeftMs: number, signal?: AbortSignal): Promise<Turn | Denial> {
    const { credential, maxWaitMs, maxQueued } = this.settings;
    const { origin, pathname } = new URL(request.url);
    const secret = credential(request);
    const name = secret ? `${origin} ${await digest(secret)}` : origin;

    const queue = this.queues.get(name) ?? new Queue(origin, maxWaitMs, maxQueued);
    this.queues.set(name, queue);
    return queue.waitForTurn(routeKey(request.method, pathname), waitLeftMs, signal);
  }
}

/** What is learned outlives the call, and the credential should not. */
async function digest(secret: string): Promise<string> {
  const hash = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(secret));
  return String.fromCharCode(...new Uint8Array(hash));
}

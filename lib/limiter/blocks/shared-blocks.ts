import { digest } from '../../core/digest.js';
import { configError } from '../../core/validation.js';
import type { SharedSwitches } from '../shared-switches.js';
import { BLOCKS_SWITCH, type GuardedStore, type StoredBlock } from '../store.js';
import type { BlockList } from './block-list.js';

export const MAX_BLOCKS = 20_000;

/** Keeps this process's blocks in sync with those in a shared store. It reads them only when the switches show a change. */
export class SharedBlocks {
  private version: string | undefined;
  /** The blocks that this process has written since the last read began. That read may return their old values. */
  private readonly crossed = new Set<string>();
  /** Writes take turns in 64 lanes, so that a bulk import does not delay requests. */
  private readonly lanes = new Map<string, Promise<unknown>>();
  /** The new blocks that are on their way to the store. */
  private adding = 0;

  /** With no `store`, this process is the only one. */
  constructor(
    readonly list: BlockList,
    private readonly store: GuardedStore | undefined,
    switches: SharedSwitches,
  ) {
    if (store?.readBlocks !== undefined) switches.follow((values) => this.read(values[BLOCKS_SWITCH]));
  }

  /** Sets a block or removes it. This process applies the change only after the store has accepted it. */
  async set(caller: string, name: string, block: StoredBlock | undefined): Promise<void> {
    const { store, list } = this;
    if (store !== undefined && !(store.readBlocks && store.writeBlock && store.readSwitches)) {
      throw configError(
        'RL_STORE_UNSUPPORTED',
        `${caller} needs a store with readBlocks(), writeBlock() and readSwitches(), and this one lacks them. Add them to your store, or use memoryStore() or redisStore().`,
      );
    }
    const added = block !== undefined && list.named(name) === undefined ? 1 : 0;
    if (added > 0) this.checkRoom(caller);
    this.adding += added;
    try {
      if (store !== undefined) await this.inTurn(name, () => store.writeBlock!(name, block));
    } finally {
      this.adding -= added;
    }
    if (store !== undefined) this.crossed.add(name);
    list.set(name, block);
  }

  /** Forgets them in this process. */
  clear(): void {
    for (const name of this.list.names()) this.list.set(name, undefined);
  }

  private checkRoom(caller: string): void {
    const isFull = (): boolean => this.list.size + this.adding >= MAX_BLOCKS;
    if (isFull()) this.list.dropExpired();
    if (!isFull()) return;
    throw configError(
      'RL_TOO_MANY_BLOCKS',
      `${caller}: there can be at most ${MAX_BLOCKS} blocks. Unblock some, or block a CIDR range instead of single IP addresses.`,
    );
  }

  private inTurn(name: string, write: () => unknown): Promise<unknown> {
    const lane = digest(name, 1);
    const written = (this.lanes.get(lane) ?? Promise.resolve()).then(write);
    this.lanes.set(
      lane,
      written.catch(() => undefined),
    );
    return written;
  }

  private async read(version: string | undefined): Promise<void> {
    const { list, crossed } = this;
    // A store that has lost its data has lost the switch too, perhaps before this process ever saw it.
    if (version === this.version && crossed.size === 0) return;
    const written = [...crossed];
    crossed.clear();
    let stored: ReadonlyMap<string, StoredBlock>;
    try {
      stored = await this.store!.readBlocks!();
    } catch (error) {
      for (const name of written) crossed.add(name);
      throw error;
    }
    for (const name of list.names()) if (!stored.has(name) && !crossed.has(name)) list.set(name, undefined);
    for (const [name, block] of stored) {
      const known = list.named(name);
      const isKnown = known !== undefined && known.untilMs === block.untilMs && known.note === block.note;
      if (!isKnown && !crossed.has(name)) list.set(name, block);
    }
    this.version = version;
  }
}

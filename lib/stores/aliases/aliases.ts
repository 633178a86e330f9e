import { inBackground } from '../../core/background.js';
import type { Clock } from '../../core/clock.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { DEFAULT_TIMEOUT_MS, type Store } from '../../limiter/store.js';
import type { Budget } from '../../meters/hit.js';
import { placeIdIn, withPlaceId } from '../../policy/policy.js';
import type { PlaceId } from '../../routes/place-ids.js';
import { Deadline } from '../failover/deadline.js';
import { chooseStoredIds } from './choice.js';
import { aliasRecordOf, AliasRecords, takenRecordOf, type AliasRecord } from './records.js';

/** While the budgets are in use, the records are checked this often, in case the store has lost or changed them. */
const CHECK_EVERY_MS = 60_000;

/** The ids under which a shared store has the budgets that decorators make. All processes agree on them through it. */
export class Aliases {
  private readonly deadline: Deadline;
  private readonly records: AliasRecords;
  /** The places that `storedIds` was chosen for. */
  private places: readonly PlaceId[] | undefined;
  private storedIds = new Map<string, string>();
  private ownIds = new Map<string, string>();
  private budgets = new WeakMap<Budget, Budget>();
  private checkedAtMs = -Infinity;
  private checking: Promise<void> | undefined;

  constructor(
    store: Store,
    private readonly placesOf: () => readonly PlaceId[],
    private readonly clock: Clock,
  ) {
    this.deadline = new Deadline(store.timeoutMs ?? DEFAULT_TIMEOUT_MS);
    this.records = new AliasRecords(store, this.deadline);
  }

  /** Undefined if the ids are known. A promise rejects if the store cannot be read. */
  whenKnown(): MaybePromise<void> {
    const places = this.placesOf();
    if (places.length === 0) return undefined;
    if (places !== this.places) return this.check();
    if (this.clock.runningMs() - this.checkedAtMs > CHECK_EVERY_MS) this.checkInBackground();
    return undefined;
  }

  checkInBackground(): void {
    // The ids stay as they are while the store is down, and its outage is reported elsewhere.
    this.check().catch(() => undefined);
  }

  /** The store has been emptied, so the next use writes the records again. */
  forgetRecords(): void {
    this.places = undefined;
  }

  storedId(budgetId: string): string {
    const stored = this.storedIds.get(placeIdIn(budgetId) ?? '');
    return stored === undefined ? budgetId : withPlaceId(budgetId, stored);
  }

  /** The reverse of `storedId`. It is undefined for what was left under the own id of a place that has an alias. */
  ownId(storedId: string): string | undefined {
    const placeId = placeIdIn(storedId) ?? '';
    const own = this.ownIds.get(placeId);
    if (own !== undefined) return withPlaceId(storedId, own);
    return this.storedIds.has(placeId) ? undefined : storedId;
  }

  /** The same object for the same budget, by which the Redis store sees that hits are alike. */
  storedBudget(budget: Budget): Budget {
    if (placeIdIn(budget.id) === undefined) return budget;
    if (!this.budgets.has(budget)) this.budgets.set(budget, { ...budget, id: this.storedId(budget.id) });
    return this.budgets.get(budget)!;
  }

  async close(): Promise<void> {
    await this.checking?.catch(() => undefined);
    this.deadline.close();
  }

  private check(): Promise<void> {
    return (this.checking ??= inBackground(() => this.agree().finally(() => (this.checking = undefined))));
  }

  /** Aliases are written before their ids are marked as taken, and read after, so no reader sees a mark alone. */
  private async agree(): Promise<void> {
    this.checkedAtMs = this.clock.runningMs();
    const places = this.placesOf();
    const namesOf = new Map(places.map((place) => [place, place.anchors.map(aliasRecordOf)]));
    const taken = await this.records.read(places.map(({ nameHash }) => takenRecordOf(nameHash)));
    const aliases = await this.records.read([...namesOf.values()].flat());

    const evidence = places.map((place) => ({
      place,
      recorded: namesOf.get(place)!.flatMap((name) => aliases.get(name)?.id ?? []),
      inUse: this.storedIds.get(place.id),
      isNameTaken: taken.has(takenRecordOf(place.nameHash)),
    }));
    this.adopt(places, chooseStoredIds(evidence));

    const outdated: [string, string][] = [];
    const used: string[] = [];
    for (const { place, isNameTaken } of evidence) {
      const id = this.storedIds.get(place.id)!;
      const names = namesOf.get(place)!.filter((name) => !isCurrent(aliases.get(name), id));
      outdated.push(...names.map((name): [string, string] => [name, id]));
      if (names.length > 0 || (id === place.nameHash && !isNameTaken)) used.push(id);
    }
    await this.records.write(outdated);
    await this.records.write(used.map((id) => [takenRecordOf(id), id]));
  }

  private adopt(places: readonly PlaceId[], storedIds: Map<string, string>): void {
    this.places = places;
    this.storedIds = storedIds;
    this.ownIds = new Map(Array.from(storedIds, ([own, stored]) => [stored, own]));
    this.budgets = new WeakMap();
  }
}

const isCurrent = (record: AliasRecord | undefined, id: string): boolean =>
  record?.id === id && !record.isAgeing;

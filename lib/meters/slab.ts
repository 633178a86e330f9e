const SMALLEST_CELL_BYTES = 64;
/** Each size of cell is this many times the one before it, and the second constant more. */
const GROWTH = 1.125;
const GROWTH_BYTES = 48;
/** A new page has a quarter as many cells as are in use at its size, within this many bytes. */
const MAX_PAGE_BYTES = 65_536;
/** The objects around a page's bytes, on the heap and off it. */
const PAGE_OVERHEAD_BYTES = 480;
/** What the system's allocator may lose on each byte that it hands out. */
const WASTE = 1 / 16;
/** A cell's place in the list of its page's tenants. */
const TENANT_BYTES = 8;

/** What keeps bytes in a cell. The slab changes these fields when it moves them. */
export interface Tenant {
  page: Page;
  /** Positions in the page: of the cell, and of the start and the end of the bytes in use. */
  cell: number;
  start: number;
  end: number;
}

/** Cells of one size. Those in use come first. */
export class Page {
  readonly data: Uint8Array;
  readonly tenants: (Tenant | undefined)[];
  /** What one cell counts for under a cap. */
  readonly cellCost: number;
  used = 0;

  constructor(
    readonly slab: Slab,
    /** The rank of `cellBytes` among the sizes. */
    readonly rank: number,
    readonly cellBytes: number,
    cells: number,
  ) {
    this.cellCost = Math.ceil(cellBytes * (1 + WASTE));
    this.data = new Uint8Array(cells * cellBytes);
    this.tenants = new Array<Tenant | undefined>(cells).fill(undefined);
  }
}

/** The pages of one size of cell. All but the last are full. */
interface Shelf {
  readonly cellBytes: number;
  readonly pages: Page[];
  used: number;
}

const bytesOf = ({ cellCost, tenants }: Page): number =>
  PAGE_OVERHEAD_BYTES + tenants.length * (cellCost + TENANT_BYTES);

/** Puts a tenant's bytes at the start of a cell, which may be its own. */
function move(tenant: Tenant, page: Page, cell: number): void {
  const { start, end } = tenant;
  const from = tenant.page.data;
  const to = page.data;
  if (from === to) to.copyWithin(cell, start, end);
  else to.set(from.subarray(start, end), cell);
  tenant.page = page;
  tenant.cell = tenant.start = cell;
  tenant.end = cell + end - start;
}

/**
 * Memory for many short runs of bytes, in pages that they share. An array for each would take 300 bytes more,
 * and strings would be on the heap, which V8 lets grow to several times what is live. The last cell of a size fills
 * any that is freed, so there are no holes. Nothing frees a cell but `release`.
 */
export class Slab {
  /** The page of a tenant that has no cell. */
  readonly nowhere = new Page(this, -1, 0, 0);
  /** The memory that it takes beyond the cells in use. */
  spareBytes = 0;
  private readonly shelves: Shelf[] = [{ cellBytes: SMALLEST_CELL_BYTES, pages: [], used: 0 }];

  /** Moves a tenant's bytes to the start of a cell of at least `bytes`: its own, unless that is far too large. */
  fit(tenant: Tenant, bytes: number): void {
    const { page: oldPage, cell: oldCell } = tenant;
    const rank = this.rankFor(bytes);
    if (oldPage.rank === rank || oldPage.rank === rank + 1) return move(tenant, oldPage, oldCell);

    const page = this.pageWithRoom(rank);
    page.tenants[page.used] = tenant;
    move(tenant, page, page.used++ * page.cellBytes);
    this.shelves[rank]!.used++;
    this.spareBytes -= page.cellCost;
    this.free(oldPage, oldCell);
  }

  /** Takes away a tenant's cell, with its bytes. */
  release(tenant: Tenant): void {
    this.free(tenant.page, tenant.cell);
    tenant.page = this.nowhere;
    tenant.cell = tenant.start = tenant.end = 0;
  }

  private rankFor(bytes: number): number {
    for (let rank = 0; ; rank++) {
      const { cellBytes } = this.shelves[rank]!;
      if (cellBytes >= bytes) return rank;
      this.shelves[rank + 1] ??= {
        cellBytes: Math.ceil(cellBytes * GROWTH) + GROWTH_BYTES,
        pages: [],
        used: 0,
      };
    }
  }

  private pageWithRoom(rank: number): Page {
    const { cellBytes, pages, used } = this.shelves[rank]!;
    const last = pages.at(-1);
    if (last !== undefined && last.used < last.tenants.length) return last;
    const cells = Math.max(1, Math.floor(Math.min(used / 4, MAX_PAGE_BYTES / cellBytes)));
    const page = new Page(this, rank, cellBytes, cells);
    pages.push(page);
    this.spareBytes += bytesOf(page);
    return page;
  }

  private free(page: Page, cell: number): void {
    if (page === this.nowhere) return;
    const shelf = this.shelves[page.rank]!;
    const lastPage = shelf.pages.at(-1)!;
    const last = lastPage.tenants[--lastPage.used]!;
    lastPage.tenants[lastPage.used] = undefined;
    if (page !== lastPage || cell !== lastPage.used * page.cellBytes) {
      page.tenants[cell / page.cellBytes] = last;
      move(last, page, cell);
    }
    shelf.used--;
    this.spareBytes += page.cellCost;
    if (lastPage.used === 0) this.spareBytes -= bytesOf(shelf.pages.pop()!);
  }
}

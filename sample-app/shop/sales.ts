export interface Sale {
  readonly id: number;
  readonly day: string;
  readonly client: string;
  readonly product: string;
  readonly amountCents: number;
}

/** The demo shop's books. Every user, business and establishment in a path sees these. */
export const SALES: readonly Sale[] = [
  { id: 1, day: '2026-03-02', client: 'Acme', product: 'Coffee', amountCents: 1200 },
  { id: 2, day: '2026-03-02', client: 'Globex', product: 'Tea', amountCents: 800 },
  { id: 3, day: '2026-03-03', client: 'Acme', product: 'Tea', amountCents: 1600 },
];

export const distinct = (field: 'client' | 'product'): string[] => [
  ...new Set(SALES.map((sale) => sale[field])),
];

export function centsBy(field: 'day' | 'client' | 'product'): Record<string, number> {
  const totals: Record<string, number> = {};
  for (const sale of SALES) totals[sale[field]] = (totals[sale[field]] ?? 0) + sale.amountCents;
  return totals;
}

export const salesCsv = (): string =>
  ['id,day,client,product,amountCents', ...SALES.map((sale) => Object.values(sale).join())].join('\n');

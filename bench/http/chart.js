import { median } from '../support/figures.js';
import { OURS } from '../support/limiters.js';

const [LEFT, BAR_WIDTH, ROW, TOP] = [320, 380, 22, 62];

/** A bar for each entry's median share of the throughput without a limiter, and a line for its range. */
export function drawShares(entries) {
  const groups = [...new Set(entries.map(({ adapter, store }) => `${adapter}, ${store}`))];
  const height = TOP + (entries.length + groups.length / 2) * ROW + 14;
  const x = (share) => (LEFT + share * BAR_WIDTH).toFixed(1);

  const grid = [0, 0.25, 0.5, 0.75, 1].map(
    (share) =>
      `<path d="M${x(share)} ${TOP - 4}V${height - 20}" stroke="#ddd"/>` +
      `<text x="${x(share)}" y="${TOP - 10}" text-anchor="middle" fill="#666">${share}</text>`,
  );
  const bars = entries.map(({ adapter, store, contender, shares }, index) => {
    const group = `${adapter}, ${store}`;
    const y = TOP + (index + groups.indexOf(group) / 2) * ROW;
    const [share, isOurs] = [median(shares), contender === OURS];
    return [
      isOurs ? `<text x="16" y="${y + 13}" font-weight="bold">${group}</text>` : '',
      `<text x="${LEFT - 8}" y="${y + 13}" text-anchor="end">${contender}</text>`,
      `<rect x="${LEFT}" y="${y}" width="${(share * BAR_WIDTH).toFixed(1)}" height="18" fill="${isOurs ? '#1f6feb' : '#6e7781'}"/>`,
      `<path d="M${x(Math.min(...shares))} ${y + 9}H${x(Math.max(...shares))}" stroke="#111" stroke-width="1.5"/>`,
      `<text x="${LEFT + 6}" y="${y + 13}" fill="#fff">${share.toFixed(2)}</text>`,
    ].join('');
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="760" height="${height}" font-family="sans-serif" font-size="12">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    '<text x="16" y="26" font-size="15" font-weight="bold">Requests per second, as a share of the same app without a limiter</text>',
    ...grid,
    ...bars,
    '</svg>\n',
  ].join('\n');
}

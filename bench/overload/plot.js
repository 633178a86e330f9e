import { SPIKE } from './cases.js';
import { STEP_MS } from './score.js';

const COLOURS = ['#c0392b', '#b9770e', '#1f6fb2'];
const [WIDTH, LEFT, TOP, PANEL_WIDTH, PANEL, GAP] = [760, 50, 92, 320, 90, 46];
const BAR_MS = 500;

const sum = (steps, name) => steps.reduce((total, step) => total + step[name], 0);

const MEASURES = {
  'Requests answered in time, as a share of the capacity': (steps) => sum(steps, 'goodput') / steps.length,
  'Critical requests answered in time': (steps) =>
    (100 * sum(steps, 'criticalServed')) / sum(steps, 'criticalSent'),
};

const text = (x, y, words, attributes = '') => `<text x="${x}" y="${y}" ${attributes}>${words}</text>`;
const box = (x, y, width, height, fill) =>
  `<rect x="${x.toFixed(1)}" y="${y.toFixed(1)}" width="${width.toFixed(1)}" height="${height.toFixed(1)}" fill="${fill}"/>`;

function panel(left, top, timeline, measure, colour) {
  const width = (ms) => (ms * PANEL_WIDTH) / SPIKE.endMs;
  const y = (percent) => top + PANEL - (percent * PANEL) / 100;
  const bars = Array.from({ length: SPIKE.endMs / BAR_MS }, (_, n) => {
    const percent = measure(timeline.slice((n * BAR_MS) / STEP_MS, ((n + 1) * BAR_MS) / STEP_MS)) || 0;
    return box(left + width(n * BAR_MS) + 1, y(percent), width(BAR_MS) - 2, y(0) - y(percent), colour);
  });
  return [
    box(left + width(SPIKE.fromMs), top, width(SPIKE.toMs - SPIKE.fromMs), PANEL, '#eee'),
    ...[0, 50, 100].flatMap((percent) => [
      box(left, y(percent), PANEL_WIDTH, 1, '#ccc'),
      text(left - 6, y(percent) + 4, `${percent}%`, 'text-anchor="end"'),
    ]),
    ...bars,
    ...Array.from({ length: SPIKE.endMs / 1000 + 1 }, (_, second) =>
      text(Math.round(left + width(1000 * second)), y(0) + 15, second, 'text-anchor="middle"'),
    ),
  ];
}

/** An SVG with a row for each series, and a bar chart over time for each measure. */
export function plotSpike(title, series) {
  const height = TOP + series.length * (PANEL + GAP);
  const topOf = (row) => TOP + row * (PANEL + GAP);
  const columns = Object.entries(MEASURES).flatMap(([heading, measure], column) => {
    const left = LEFT + column * (PANEL_WIDTH + LEFT);
    return [
      text(left, 56, heading),
      ...series.flatMap(({ timeline }, row) => panel(left, topOf(row), timeline, measure, COLOURS[row])),
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="12">`,
    `<title>${title}</title>`,
    box(0, 0, WIDTH, height, '#fff'),
    text(LEFT, 26, title, 'font-size="15" font-weight="bold"'),
    ...series.map(({ name }, row) => text(LEFT, topOf(row) - 10, name, 'font-weight="bold"')),
    ...columns,
    text(
      WIDTH / 2,
      height - 8,
      'Seconds. The spike is shaded; around it the load is half the capacity.',
      'text-anchor="middle"',
    ),
    '</svg>\n',
  ].join('\n');
}

const COLOURS = ['#c0392b', '#b9770e', '#1f6fb2'];
const [WIDTH, LEFT, RIGHT, TOP, PANEL, GAP] = [760, 50, 20, 64, 120, 44];

/** An SVG with one bar chart of arrivals per second for each series, all on the same scales. */
export function plotArrivals(title, series, outageSeconds) {
  const seconds = Math.ceil(Math.max(...series.map(({ perSecond }) => perSecond.length)) / 5) * 5;
  const top = Math.ceil(Math.max(...series.flatMap(({ perSecond }) => perSecond)) / 100) * 100;
  const x = (second) => Math.round(LEFT + (second * (WIDTH - LEFT - RIGHT)) / seconds);
  const text = (left, baseline, anchor, words) =>
    `<text x="${left}" y="${baseline}" text-anchor="${anchor}">${words}</text>`;
  const box = (left, upper, width, height, fill) =>
    `<rect x="${left}" y="${upper}" width="${width}" height="${height}" fill="${fill}"/>`;

  const panels = series.flatMap(({ name, perSecond }, index) => {
    const floor = TOP + PANEL + index * (PANEL + GAP);
    const y = (count) => floor - Math.ceil((count * PANEL) / top);
    const bar = (count, second) =>
      box(x(second) + 1, y(count), x(1) - LEFT - 2, floor - y(count), COLOURS[index % COLOURS.length]);
    return [
      text(LEFT, y(top) - 8, 'start', name),
      box(LEFT, y(top), x(outageSeconds) - LEFT, PANEL, '#eee'),
      ...[0, top / 2, top].flatMap((count) => [
        box(LEFT, y(count), WIDTH - LEFT - RIGHT, 1, '#ccc'),
        text(LEFT - 6, y(count) + 4, 'end', count),
      ]),
      ...perSecond.flatMap((count, second) => (count > 0 ? bar(count, second) : [])),
      ...Array.from({ length: seconds / 5 + 1 }, (_, tick) =>
        text(x(tick * 5), floor + 15, 'middle', tick * 5),
      ),
    ];
  });

  const height = TOP + series.length * (PANEL + GAP);
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="12">`,
    `<title>${title}</title>`,
    box(0, 0, WIDTH, height, '#fff'),
    `<text x="${LEFT}" y="26" font-size="15" font-weight="bold">${title}</text>`,
    ...panels,
    text(WIDTH / 2, height - 8, 'middle', 'Seconds since the outage began. The outage is shaded.'),
    '</svg>\n',
  ].join('\n');
}

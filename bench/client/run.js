// The client's benchmark: npm run build && node bench/client/run.js
// Tables go to stdout and progress to stderr. It fails if a result is wrong or a target is missed.
import { mkdirSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { compareJobs, JOB, OURS } from './job.js';
import { compareOutages, OUTAGE } from './outage.js';
import { plotArrivals } from './plot.js';

const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

function printTable(title, rows) {
  const columns = Object.keys(rows[0]);
  const lines = [columns, columns.map(() => '---'), ...rows.map(Object.values)];
  console.log(`\n${title}\n\n${lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n')}`);
}

console.log(`Node ${process.version} on ${cpus().length} × ${cpus()[0].model}`);

const jobs = await compareJobs();
printTable(
  `${JOB.windows * JOB.limit} calls, ${JOB.concurrency} at a time, against ${JOB.limit} per ${seconds(JOB.windowMs)}:`,
  jobs.map((job) => ({
    Contract: job.server,
    Client: job.client,
    Completed: `${job.completed} of ${job.calls}`,
    'Requests refused': `${job.refused} (${(100 * job.refusedShare).toFixed(1)}%)`,
    Time: seconds(job.elapsedMs),
    'Time ÷ five windows': job.ratio.toFixed(2),
  })),
);

const outages = await compareOutages();
printTable(
  `${OUTAGE.senders} senders after an outage of ${seconds(OUTAGE.outageMs)}:`,
  outages.map((outage) => ({
    Scenario: outage.name,
    'Peak arrivals per second': outage.peak,
    Requests: outage.requests,
    'Given up on and resent': outage.resent,
    'Delivered exactly once': outage.delivered,
    'All delivered after': seconds(outage.drainMs),
  })),
);

const images = new URL('../../docs/images/', import.meta.url);
const title = `Arrivals per second: ${OUTAGE.senders} senders return to a webhook receiver`;
mkdirSync(images, { recursive: true });
writeFileSync(new URL('outage-arrivals.svg', images), plotArrivals(title, outages, OUTAGE.outageMs / 1000));

for (const { server } of jobs.filter(({ client, onTarget }) => client === OURS && !onTarget)) {
  console.error(`The client missed its target against: ${server}`);
  process.exitCode = 1;
}

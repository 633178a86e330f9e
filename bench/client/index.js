import { fixed, table } from '../support/figures.js';
import { compareJobs } from './job.js';
import { compareOutages, OUTAGE } from './outage.js';
import { plotArrivals } from './plot.js';

const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

export async function job() {
  const jobs = await compareJobs();
  const rows = [...new Set(jobs.map(({ client }) => client))].map((client) => {
    const own = jobs.filter((it) => it.client === client);
    const total = (figure) => own.reduce((sum, it) => sum + it[figure], 0);
    const times = own.map(({ elapsedMs }) => elapsedMs / 1000);
    return {
      Client: client,
      'Calls failed': fixed(total('calls') - total('completed')),
      '429s received': fixed(total('refused')),
      'Seconds per job': `${fixed(Math.min(...times), 1)}–${fixed(Math.max(...times), 1)}`,
    };
  });
  return { text: table(rows) };
}

export async function outage() {
  const outages = await compareOutages();
  const rows = outages.map((outage) => ({
    Scenario: outage.name,
    'Peak per second': outage.peak,
    Requests: fixed(outage.requests),
    'All delivered after': seconds(outage.drainMs),
  }));
  const title = `Arrivals per second: ${OUTAGE.senders} senders return to a webhook receiver`;
  const images = { 'outage-arrivals.svg': plotArrivals(title, outages, OUTAGE.outageMs / 1000) };
  return { text: table(rows), images };
}

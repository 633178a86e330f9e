// A tour of the sample app: the two limits, an override and a paced client. `npm run demo` builds the app first.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { createRateLimitedFetch } from 'nestjs-scoped-rate-limit/client';
import { CLIENTS, USERS } from '../build/sample-app/auth/accounts.js';
import { DEMO_SECRETS } from '../build/sample-app/config.js';

const MAIN = fileURLToPath(new URL('../build/sample-app/main.js', import.meta.url));
const [ACME, GLOBEX] = CLIENTS;
/** The demo plays the app's proxy, so that it can call from several addresses. */
const [OFFICE, BRANCH] = ['192.0.2.1', '192.0.2.2'];

/** Runs `tour` with the URL of a sample app that has no settings but `env`, and stops the app after it. */
async function withApp(env, tour) {
  const app = spawn(process.execPath, [MAIN], {
    env: { PORT: '0', TRUST_PROXY: '127.0.0.1', ...env },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(app, 'exit');
  process.on('exit', () => app.kill());
  try {
    for await (const line of createInterface(app.stdout)) {
      const url = /^Listening on (\S+)/.exec(line)?.[1];
      if (url !== undefined) return await tour(url);
    }
    throw new Error('The sample app did not start.');
  } finally {
    app.kill();
    await ended;
  }
}

async function call(url, { from = OFFICE, token, body, headers, client = fetch }) {
  const response = await client(url, {
    method: body ? 'POST' : 'GET',
    body: body && JSON.stringify(body),
    headers: {
      'X-Forwarded-For': from,
      ...(body && { 'Content-Type': 'application/json' }),
      ...(token && { Authorization: `Bearer ${token}` }),
      ...headers,
    },
  });
  return { status: response.status, headers: response.headers, text: await response.text() };
}

const tokenOf = async (url, body) =>
  JSON.parse((await call(`${url}/v1/auth/token`, { body })).text).accessToken;

const heading = (title, what) => console.log(`\n${title}\n  ${what}\n`);

/** Makes the calls in turn, and prints one line for each run of equal statuses, with its last headers. */
async function show(count, send) {
  const runs = [];
  for (let number = 1; number <= count; number++) {
    const last = await send(number);
    if (runs.at(-1)?.last.status !== last.status) runs.push({ first: number });
    Object.assign(runs.at(-1), { number, last });
  }
  for (const { first, number, last } of runs) {
    const headers = ['X-RateLimit-Limit', 'X-RateLimit-Remaining', 'Retry-After']
      .filter((name) => last.headers.has(name))
      .map((name) => `${name}: ${last.headers.get(name)}`);
    const calls = first === number ? `${first}` : `${first}-${number}`;
    console.log(`  ${calls.padStart(5)}  ${last.status}  ${headers.join('  ')}`);
    if (last.status === 429) console.log(`         ${last.text}`);
  }
}

async function showLimits(url) {
  heading('1. Per address, before authentication', 'Eleven logins from one address:');
  await show(11, () => call(`${url}/v1/auth/login`, { body: USERS[0] }));

  heading('2. Per token, after authentication', '121 calls with one token, from two addresses in turn:');
  const token = await tokenOf(url, ACME);
  const read = (number) => call(`${url}/v1/customers/1`, { token, from: number % 2 ? OFFICE : BRANCH });
  await show(121, read);
  console.log("\n  A 200 shows the address's budget; a 429 shows the budget that refused.");

  heading('3. An override', "The back office raises that token's limit to 125. Six more calls:");
  const backoffice = (action, options) =>
    call(`${url}/v1/internal/backoffice/${action}`, {
      headers: { 'X-Backoffice-Key': DEMO_SECRETS.BACKOFFICE_KEY },
      body: { policy: 'token', subject: ACME.clientId, ...options },
    });
  await backoffice('set-override', { limit: 125 });
  console.log(`  inspect: ${(await backoffice('inspect')).text}`);
  await show(6, read);
}

/** 250 calls, ten at a time, through what `wrap` makes of `fetch`. */
async function runJob(name, url, caller, wrap) {
  const total = 250;
  let [taken, done, refused] = [0, 0, 0];
  const client = wrap(async (...request) => {
    const response = await fetch(...request);
    if (response.status === 429) refused++;
    return response;
  });
  const startedAt = performance.now();
  const work = async () => {
    while (taken < total) {
      const { status } = await call(`${url}/v1/customers/${++taken}`, { ...caller, client });
      if (status === 200) done++;
    }
  };
  await Promise.all(Array.from({ length: 10 }, work));
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  console.log(`  ${name}  ${`${done}`.padStart(3)} of ${total} calls done, ${refused} refused, ${seconds} s`);
}

async function showPacing(url) {
  heading('4. A paced client', 'The same job twice, against the ietf profile at 100 calls in 3 seconds:');
  await runJob('plain fetch', url, { token: await tokenOf(url, ACME), from: OFFICE }, (plain) => plain);
  await runJob('paced fetch', url, { token: await tokenOf(url, GLOBEX), from: BRANCH }, (plain) =>
    createRateLimitedFetch({ fetch: plain }),
  );
}

// Through `exit`, which stops the app.
process.on('SIGTERM', () => process.exit(1));
await withApp({ PROFILE: 'scoped' }, showLimits);
await withApp({ PROFILE: 'ietf', WINDOW_SECONDS: '3' }, showPacing);
console.log('\n`npm start` serves the same app, with Swagger UI.');

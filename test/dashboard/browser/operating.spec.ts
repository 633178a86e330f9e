import { expect, it } from '@jest/globals';
import { days, hours, minutes, redisStore } from 'nestjs-scoped-rate-limit';
import { repeat, statuses, until } from '../../support/http.js';
import { startRedis } from '../../support/redis.js';
import { startDashboard } from '../support/app.js';
import { buttonIn, lookUp, submit, useBrowser, visit } from '../support/browser.js';

const newPage = useBrowser();

const FLOODER = { from: '127.0.0.7' };

/** An IP address has sent 13 requests under a limit of 10, and the user "ann" 4 under one of 3. */
async function openBusy(app, pageOptions) {
  const api = await startDashboard(app);
  await repeat(13, () => api.get('/open', FLOODER));
  await repeat(4, () => api.order('ann'));
  const changes = [];
  api.limiter.events$.subscribe((event) => event.type === 'changed' && changes.push(event));
  return { api, changes, page: await visit(await newPage(pageOptions), api.url + api.at) };
}

const cardOf = (page, name) => page.getByRole('article', { name, exact: true });
const changesOf = (page) => page.getByRole('region', { name: 'Changes in effect' });
const cellsOf = (row) => row.getByRole('cell').allTextContents();

/** Presses the dialog's button without its confirmation, which must change nothing, and then with it. */
async function confirmAndSubmit(page, verb, changes) {
  const before = changes.length;
  const dialog = page.getByRole('dialog');
  await buttonIn(dialog, verb).click();
  await dialog.getByRole('checkbox', { name: /affects every client/ }).check();
  await submit(page, verb);
  expect(changes).toHaveLength(before + 1);
}

it('shows each policy with its top clients and its histogram', async () => {
  const { api, page } = await openBusy();
  const [ip, token] = [cardOf(page, 'ip'), cardOf(page, 'token')];

  expect(await ip.textContent()).toMatch(/10 requests per minute for each IP address.*17 requests3 refused/);
  expect((await cellsOf(ip.getByRole('row').nth(1))).slice(0, 3)).toEqual(['127.0.0.7', '10', '3']);
  expect((await cellsOf(token.getByRole('row').nth(1))).slice(0, 3)).toEqual([
    `Customer ann${api.limiter.subjectOf('token', 'ann')}`,
    '3',
    '1',
  ]);
  expect(await ip.getByRole('img').last().getAttribute('title')).toBe(
    '95% to 100% used: 3 requests, 3 refused',
  );
  expect(await page.getByRole('banner').textContent()).toMatch(
    /Enforcement: On.*Maintenance: Off.*Store: Up/,
  );
});

it('explains an empty state, and shows traffic by itself once there is some', async () => {
  const api = await startDashboard();
  const page = await newPage();
  await page.clock.install();
  await visit(page, api.url + api.at);

  expect(await page.getByRole('main').textContent()).toMatch(/All limits are as configured.*No traffic yet/s);
  await api.order('ann');
  await page.clock.runFor(10_000);
  await cardOf(page, 'token').getByText('Customer ann').waitFor();
  expect(await page.getByText('No traffic yet').count()).toBe(0);
});

it('blocks a top client with a note and an expiry, and unblocks it', async () => {
  const { api, page, changes } = await openBusy();
  await api.limiter.reset('ip', FLOODER.from);
  await buttonIn(page, 'Block 127.0.0.7').click();
  await page.getByLabel('Note').fill('Scraping');
  await page.getByRole('combobox', { name: 'For' }).selectOption('7 days');
  await submit(page, 'Block');

  await changesOf(page)
    .getByRole('row', { name: /Blocked 127\.0\.0\.7 Scraping in 7 days/ })
    .waitFor();
  expect(Math.abs(changes.at(-1).expiresAt - Date.now() - days(7))).toBeLessThan(minutes(5));
  expect((await api.get('/open', FLOODER)).status).toBe(429);

  await buttonIn(cardOf(page, 'ip'), 'Unblock 127.0.0.7').click();
  await submit(page, 'Unblock');
  expect((await api.get('/open', FLOODER)).status).toBe(200);
});

it('asks before it blocks a range, and shows the block on the clients in it', async () => {
  const { page, changes } = await openBusy();
  await buttonIn(page, 'Block an IP address or range').click();
  await page.getByLabel('IP address or CIDR range').fill(' 127.0.0.0/28 ');
  await confirmAndSubmit(page, 'Block', changes);

  await cardOf(page, 'ip')
    .getByRole('row', { name: /127\.0\.0\.7 Blocked/ })
    .waitFor();
  const client = await lookUp(page, '127.0.0.8');
  expect(await client.textContent()).toContain('127.0.0.0/28');
});

it('looks a user up by id or by hash, and raises, resets, blocks and unblocks them', async () => {
  const { api, page, changes } = await openBusy();
  const hash = api.limiter.subjectOf('token', 'ann');
  const client = await lookUp(page, ' ann ');
  expect(await client.textContent()).toMatch(
    new RegExp(`Customer ann.*${hash}.*0 left of 3Over the limit for`),
  );

  await buttonIn(client, 'Raise token').click();
  await submit(page, 'Set override');
  await client.getByText('3 left of 6').waitFor();
  expect(changes).toMatchObject([{ action: 'setOverride', subject: hash, factor: 2 }]);
  expect(Math.abs(changes[0].expiresAt - Date.now() - hours(1))).toBeLessThan(minutes(5));
  await buttonIn(client, `Clear override ${hash} token`).click();
  await submit(page, 'Clear override');
  await client.getByText('0 left of 3').waitFor();

  await lookUp(page, hash);
  await buttonIn(client, 'Reset token').click();
  await submit(page, 'Reset');
  expect((await api.order('ann')).status).toBe(200);
  await buttonIn(client, 'Block under token').click();
  await submit(page, 'Block');
  expect([(await api.order('ann')).status, (await api.order('bob')).status]).toEqual([429, 200]);
  await buttonIn(changesOf(page), `Unblock ${hash} token`).click();
  await submit(page, 'Unblock');
  expect((await api.order('ann')).status).toBe(200);
});

it('reads an id that looks like a hash as an id, when asked to', async () => {
  const { api, page } = await openBusy();
  const id = 'mhvXdrZT4jP5T8vBxuvm75';
  await api.order(id);
  const client = await lookUp(page, id);
  await client.getByRole('button', { name: 'Read as an id' }).click();

  await client.getByText('2 left of 3').waitFor();
  expect(await client.textContent()).toContain(api.limiter.subjectOf('token', id));
});

it('shows how much a client on a plan has used, and raises and resets it', async () => {
  const token = { by: 'token', limit: () => ({ limit: 3, windowMs: hours(1) }) };
  const { api, page } = await openBusy({ options: { policies: { token } } });
  const client = await lookUp(page, 'ann');
  expect(await client.textContent()).toMatch(
    /3 used in the last hour.*limit is not known here.*Depends on the plan.*Peak use 3\s*1 refused/,
  );

  await buttonIn(client, 'Raise token').click();
  await submit(page, 'Set override');
  await buttonIn(client, 'Reset token').click();
  await submit(page, 'Reset');
  expect(await statuses(7, () => api.order('ann'))).toEqual([...Array(6).fill(200), 429]);
});

it('says why it has no figure for a billing period or a route, and shows a block there too', async () => {
  const policies = {
    token: { by: 'token', limit: 9, per: 'route' },
    billed: { by: 'token', limit: 9, period: { current: () => null } },
  };
  const { api, page } = await openBusy({ options: { policies } });
  const client = await lookUp(page, 'ann');
  expect(await client.textContent()).toMatch(
    /Each route has a separate count.*Depends on the route.*per billing period.*quota period from each request.*Depends on the period/,
  );
  expect(await client.getByRole('button', { name: 'Reset' }).count()).toBe(0);

  await api.limiter.block({ policy: 'billed', id: 'ann' });
  await buttonIn(page, 'Refresh').click();
  await client.getByRole('row', { name: /quota period.*Blocked/ }).waitFor();
});

it('lifts a ban', async () => {
  const ip = { by: 'ip', limit: 10, ban: { afterRefusals: 2, forMs: hours(3) } };
  const { api, page } = await openBusy({ options: { policies: { ip } } });
  await changesOf(page)
    .getByRole('row', { name: /Banned 127\.0\.0\.7.*in 3 hours/ })
    .getByRole('button')
    .click();
  await submit(page, 'Lift ban');

  expect((await api.get('/open', FLOODER)).status).toBe(200);
});

it("changes a policy's limit and restores it, each only when confirmed", async () => {
  const { api, page, changes } = await openBusy();
  await buttonIn(page, 'Change limit of token').click();
  await page.getByRole('combobox', { name: 'Change' }).selectOption('Set the limit to');
  await page.getByLabel('Number').fill('1');
  await confirmAndSubmit(page, 'Change limit', changes);
  expect(await statuses(2, () => api.order('bob'))).toEqual([200, 429]);

  await buttonIn(page, 'Restore limit token').click();
  await confirmAndSubmit(page, 'Restore limit', changes);
  expect((await api.order('bob')).status).toBe(200);
});

it('switches enforcement and maintenance everywhere, each only when confirmed', async () => {
  const { api, page, changes } = await openBusy();
  await buttonIn(page, 'Enforcement: On').click();
  await buttonIn(page, 'Cancel').click();
  await buttonIn(page, 'Enforcement: On').click();
  await page.getByRole('combobox', { name: 'Enforcement' }).selectOption('Off');
  await confirmAndSubmit(page, 'Switch', changes);
  await page.getByText(/Enforcement is off.*It ends in/).waitFor();
  expect((await api.get('/open', FLOODER)).status).toBe(200);

  await buttonIn(page, 'Switch enforcement').click();
  await confirmAndSubmit(page, 'Switch', changes);
  await buttonIn(page, 'Maintenance: Off').click();
  await confirmAndSubmit(page, 'Switch', changes);
  expect((await api.get('/open')).status).toBe(503);
  await buttonIn(page, 'End maintenance').click();
  await confirmAndSubmit(page, 'Switch', changes);

  expect((await api.get('/open', FLOODER)).status).toBe(429);
  expect(
    changes.map(({ mode, on, everywhere, expiresAt }) => [mode ?? on, everywhere, Boolean(expiresAt)]),
  ).toEqual([
    ['off', true, true],
    ['on', true, false],
    [true, true, true],
    [false, true, false],
  ]);
});

it('is usable by keyboard alone, and keeps the focus when it refreshes', async () => {
  const { api, page, changes } = await openBusy();
  const { keyboard } = page;
  const focused = () =>
    page.evaluate('document.activeElement.ariaLabel ?? document.activeElement.textContent');
  async function tabTo(name) {
    for (let presses = 0; (await focused()) !== name; presses++) {
      expect(presses).toBeLessThan(60);
      await keyboard.press('Tab');
    }
  }

  await tabTo('IP address, id, or hash from a log');
  await keyboard.type('ann\n');
  await until(async () => (await focused()) === 'Client');
  await tabTo('Reset token');
  await keyboard.press('Enter');
  await keyboard.press('Escape');
  expect([await focused(), changes]).toEqual(['Reset token', []]);
  await keyboard.press('Space');
  await keyboard.type('By keyboard\n');
  await page.getByText('3 left of 3').waitFor();
  expect([await focused(), changes]).toMatchObject(['Reset token', [{ note: 'By keyboard' }]]);

  await tabTo('Enforcement: On');
  await keyboard.press('Enter');
  for (const key of ['Tab', 'Tab', 'Tab', 'Space', 'Tab', 'Tab', 'Enter']) await keyboard.press(key);
  await until(async () => (await focused()) === 'Enforcement: Dry run');
  expect((await api.limiter.state()).enforcement.mode).toBe('shadow');
});

it("fits a phone's screen, with long labels and notes", async () => {
  const phone = { viewport: { width: 360, height: 640 }, isMobile: true, hasTouch: true };
  const { api, page } = await openBusy({}, phone);
  await api.order('bob', 'W'.repeat(100));
  await api.limiter.block({ ip: '2001:db8:aaaa:bbbb:cccc:dddd:eeee:0/112' }, { note: 'W'.repeat(500) });
  await api.limiter.setMaintenance(true, { everywhere: true, note: 'W'.repeat(500) });
  const client = await lookUp(page, 'bob');
  await buttonIn(client, 'Raise token').tap();

  const misfits = await page.evaluate(`[...document.querySelectorAll('button, td, input, select, .chart')]
    .filter((it) => it.getBoundingClientRect().right > 360 || (it.matches('button') && it.offsetHeight < 40))
    .map((it) => it.outerHTML)`);
  expect([misfits, await page.evaluate('document.documentElement.scrollWidth')]).toEqual([[], 360]);
  await submit(page, 'Set override');
  expect((await api.limiter.state()).overrides).toHaveLength(1);
});

it('explains an outage of the store, a change that fails in it, and a server that is gone', async () => {
  let redis = await startRedis();
  try {
    const { api, page } = await openBusy({ options: { store: redisStore(redis.url, { timeoutMs: 5000 }) } });
    const storeIs = (status) => until(async () => (await api.limiter.checkStore()).status === status, 60_000);
    await redis.stop();
    await storeIs('down');
    await visit(page, api.url + api.at);
    expect(await page.locator('body').innerText()).toMatch(/Store: Down.*The store is down.*onStoreFailure/s);
    expect(await page.getByText(/No traffic yet|as configured/).count()).toBe(0);

    await buttonIn(page, 'Block an IP address or range').click();
    await page.getByLabel('IP address or CIDR range').fill('192.0.2.1');
    await buttonIn(page.getByRole('dialog'), 'Block').click();
    await page.getByRole('dialog').getByText('Repeat it when the store is back').waitFor();
    redis = await startRedis({ port: redis.port });
    await storeIs('up');
    await submit(page, 'Block');
    await changesOf(page).getByText('192.0.2.1').waitFor();
    expect(await page.getByText('The store is down').count()).toBe(0);

    await api.app.close();
    await buttonIn(page, 'Refresh').click();
    await page
      .getByRole('alert')
      .getByText(/did not answer.*out of date/)
      .waitFor();
  } finally {
    await redis.stop();
  }
});

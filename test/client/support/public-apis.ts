// One refusal for each API, written from its documentation or its SDK. None was captured from a live service.

export const DATE = 'Tue, 14 Nov 2023 22:13:20 GMT';
const NOW = Date.parse(DATE);
const unixIn = (seconds) => String(NOW / 1000 + seconds);

const trio = (pattern, limit, remaining, reset) =>
  Object.fromEntries(
    Object.entries({ limit, remaining, reset }).map(([word, value]) => [
      pattern.replace('*', word),
      String(value),
    ]),
  );

/**
 * `budget` holds the fields of a spent budget, which the API also puts on the last response that it admits.
 * `refusal` holds those that only a refusal has. `waitMs` is what they ask for, and `limit` the limit they show.
 * `pauseMs` is the wait after the last admitted response, where that is another.
 */
export const PUBLIC_APIS = [
  {
    api: 'GitHub',
    status: 403,
    budget: {
      ...trio('x-ratelimit-*', 5000, 0, unixIn(30)),
      'x-ratelimit-used': '5000',
      'x-ratelimit-resource': 'core',
    },
    body: { message: 'Rate limit exceeded' },
    waitMs: 30_000,
    limit: 5000,
  },
  {
    api: 'GitLab',
    budget: { ...trio('ratelimit-*', 60, 0, unixIn(30)), 'ratelimit-observed': '60' },
    refusal: { 'retry-after': '30' },
    waitMs: 30_000,
    limit: 60,
  },
  // It names no wait, so this is the first backoff.
  { api: 'Stripe', body: { error: { message: 'Too many requests' } }, waitMs: 500 },
  {
    api: 'Shopify',
    refusal: { 'retry-after': '10.0', 'x-shopify-shop-api-call-limit': '40/40' },
    waitMs: 10_000,
    limit: 40,
  },
  {
    api: 'BigCommerce',
    budget: {
      'x-rate-limit-requests-quota': '150',
      'x-rate-limit-requests-left': '0',
      'x-rate-limit-time-reset-ms': '15250',
      'x-rate-limit-time-window-ms': '30000',
    },
    waitMs: 15_250,
    limit: 150,
  },
  {
    api: 'HubSpot',
    budget: {
      'x-hubspot-ratelimit-max': '100',
      'x-hubspot-ratelimit-remaining': '0',
      'x-hubspot-ratelimit-interval-milliseconds': '10000',
      'x-hubspot-ratelimit-daily': '250000',
      'x-hubspot-ratelimit-daily-remaining': '249000',
    },
    body: { errorType: 'RATE_LIMIT', policyName: 'TEN_SECONDLY_ROLLING' },
    waitMs: 10_000,
    limit: 100,
  },
  { api: 'Slack', refusal: { 'retry-after': '30' }, waitMs: 30_000 },
  {
    api: 'Discord',
    // The reset as Unix time is further off, because `Date` has whole seconds.
    budget: {
      ...trio('x-ratelimit-*', 5, 0, unixIn(30.75)),
      'x-ratelimit-reset-after': '30.000',
      'x-ratelimit-bucket': 'b7',
    },
    refusal: { 'retry-after': '30', 'x-ratelimit-scope': 'user' },
    body: { message: 'Rate limited', retry_after: 30, global: false },
    waitMs: 30_000,
    limit: 5,
  },
  {
    api: 'Telegram',
    refusal: { 'retry-after': '30' },
    body: { ok: false, error_code: 429, parameters: { retry_after: 30 } },
    waitMs: 30_000,
  },
  { api: 'X', budget: trio('x-rate-limit-*', 900, 0, unixIn(30)), waitMs: 30_000, limit: 900 },
  {
    api: 'Reddit',
    budget: { 'x-ratelimit-used': '600', 'x-ratelimit-remaining': '0.0', 'x-ratelimit-reset': '30' },
    waitMs: 30_000,
  },
  {
    api: 'Mastodon',
    budget: trio('x-ratelimit-*', 300, 0, '2023-11-14T22:13:50.125000Z'),
    waitMs: 30_125,
    limit: 300,
  },
  { api: 'Jira', refusal: { 'retry-after': '40', 'x-ratelimit-reset': '2023-11-14T22:14Z' }, waitMs: 40_000 },
  {
    api: 'Linear',
    budget: {
      ...trio('x-ratelimit-requests-*', 1500, 900, NOW + 90_000),
      ...trio('x-ratelimit-complexity-*', 250_000, 0, NOW + 30_000),
    },
    waitMs: 30_000,
    limit: 250_000,
  },
  { api: 'Sentry', budget: trio('x-sentry-rate-limit-*', 40, 0, unixIn(30)), waitMs: 30_000, limit: 40 },
  {
    api: 'OpenAI',
    budget: {
      ...trio('x-ratelimit-*-requests', 60, 0, '1m30s'),
      ...trio('x-ratelimit-*-tokens', 150_000, 149_000, '400ms'),
    },
    body: { error: { message: 'Rate limit reached' } },
    // One of sixty requests refills in that time.
    waitMs: 1500,
    limit: 60,
  },
  {
    api: 'Anthropic',
    budget: {
      ...trio('anthropic-ratelimit-requests-*', 1000, 999, '2023-11-14T22:13:21Z'),
      ...trio('anthropic-ratelimit-tokens-*', 96_000, 80_000, '2023-11-14T22:13:20Z'),
      ...trio('anthropic-ratelimit-input-tokens-*', 80_000, 80_000, '2023-11-14T22:13:20Z'),
      ...trio('anthropic-ratelimit-output-tokens-*', 16_000, 0, '2023-11-14T22:13:50Z'),
    },
    refusal: { 'retry-after': '30' },
    body: { type: 'error', error: { type: 'rate_limit_error', message: 'Rate limit exceeded' } },
    waitMs: 30_000,
    pauseMs: 300,
    limit: 16_000,
  },
  {
    api: 'Gemini',
    body: {
      error: {
        code: 429,
        details: [
          { '@type': 'type.googleapis.com/google.rpc.QuotaFailure' },
          { '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: '30.25s' },
        ],
      },
    },
    waitMs: 30_250,
  },
  { api: 'Envoy', budget: trio('x-ratelimit-*', '10, 10;w=60', 0, 30), waitMs: 30_000, limit: 10 },
];

import type { INestApplicationContext } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import type { OpenAPIObject } from '@nestjs/swagger';
import type { Contract } from '../contracts/contract.js';
import { serviceUnavailable, tooManyRequests } from '../contracts/respond.js';
import type { Decision } from '../core/decision.js';
import type { Policy } from '../core/policy.js';
import { Engine } from '../nest/engine.js';
import { describePolicy } from '../nest/route-report.js';
import type { Route } from '../nest/route-table.js';

type Operation = NonNullable<OpenAPIObject['paths'][string]['get']>;
type Response = Extract<Operation['responses'][string], { description: string }>;

const METHODS = ['get', 'put', 'post', 'delete', 'options', 'head', 'patch', 'trace', 'search'];
const SCHEMA = 'RateLimitRefusal';

/** Nest's `/orders/:id` and `/files/*path` and OpenAPI's `/orders/{id}` and `/files/{path}`, in one spelling. */
const shapeOf = (path: string): string =>
  path
    .replace(/\{(\/)/g, '$1')
    .replace(/[:*{][^/]*/g, ':')
    .replace(/(?<=.)\/$/, '');

function headersOf(contract: Contract, refusalOnly: boolean): NonNullable<Response['headers']> {
  const described = Object.entries(contract.openApi?.headers ?? {}).filter(
    ([, it]) => refusalOnly || !it.refusalOnly,
  );
  return Object.fromEntries(
    described.map(([name, { description, type }]) => [name, { description, schema: { type } }]),
  );
}

/** The decision of a caller who has just spent the policy's budget. */
function exhausted({ name, by, limit, windowMs }: Policy): Decision {
  const waits = { remaining: 0, retryAfterMs: windowMs, resetMs: windowMs };
  const example = typeof limit === 'number' ? limit : 100;
  return {
    policy: name,
    by,
    subject: '',
    allowed: false,
    banned: false,
    limit: example,
    windowMs,
    cost: 1,
    ...waits,
  };
}

function describe(operation: Operation, { beforeAuth, afterAuth, cost }: Route, contract: Contract): void {
  const policies = [...beforeAuth, ...afterAuth].filter(({ shadow }) => !shadow);
  const refusal = (
    description: string,
    { refusal, body, headers }: ReturnType<typeof tooManyRequests>,
  ): Response => ({
    description,
    headers: {
      ...headersOf(contract, refusal.status === 429),
      'Retry-After': { description: 'Seconds to wait before trying again.', schema: { type: 'integer' } },
    },
    content: {
      [headers['Content-Type'] ?? 'application/json']: {
        schema: { $ref: `#/components/schemas/${SCHEMA}` },
        example: body,
      },
    },
  });

  const { responses } = operation;
  const outage = serviceUnavailable(contract, 'capacity', 1000, 0, 0);
  responses[503] ??= refusal('The service is overloaded or in maintenance. No budget was spent.', outage);
  if (policies[0] === undefined) return;

  const costs =
    cost === 1
      ? ''
      : ` Each request costs ${typeof cost === 'number' ? cost : 'a computed number of'} units.`;
  const limits = `${policies.map(describePolicy).join('; ')}.${costs}`;
  responses[429] = refusal(
    `Over a limit. ${limits}`,
    tooManyRequests(contract, [exhausted(policies[0])], 0, 0),
  );
  for (const response of Object.values(responses)) {
    if (response && 'description' in response)
      response.headers = { ...headersOf(contract, false), ...response.headers };
  }
  Object.assign(operation, {
    'x-rate-limits': policies.map(({ name, by, limit, windowMs, per }) => ({
      policy: name,
      by,
      per,
      ...(typeof limit === 'number' && { limit }),
      windowSeconds: windowMs / 1000,
      ...(typeof cost === 'number' && { cost }),
    })),
  });
}

/**
 * A copy of `document` in which each limited operation has its 429 and 503, the contract's headers
 * and the limits that apply. Exempt operations stay as they are.
 */
export function withRateLimits(
  app: Pick<INestApplicationContext, 'get'>,
  document: OpenAPIObject,
): OpenAPIObject {
  const { table, settings } = app.get(Engine, { strict: false });
  const prefix = `/${app.get(ApplicationConfig, { strict: false }).getGlobalPrefix()}`.replace(/\/+/g, '/');
  const routes = table.routes.filter(({ handler }) => handler?.field === undefined);
  const result = JSON.parse(JSON.stringify(document)) as OpenAPIObject;

  for (const [path, item] of Object.entries(result.paths)) {
    // A document made with `ignoreGlobalPrefix` has its paths without it.
    const onPath = [path, `${prefix.replace(/\/$/, '')}${path}`]
      .map((full) => routes.filter((route) => shapeOf(route.path) === shapeOf(full)))
      .find((found) => found.length > 0);
    for (const [method, operation] of Object.entries(item).filter(([key]) => METHODS.includes(key))) {
      const route =
        onPath?.find((it) => it.method === method.toUpperCase()) ?? onPath?.find((it) => it.method === 'ALL');
      if (route !== undefined && route.exemption === undefined)
        describe(operation as Operation, route, settings.contract);
    }
  }
  ((result.components ??= {}).schemas ??= {})[SCHEMA] = settings.contract.openApi?.body ?? { type: 'object' };
  return result;
}

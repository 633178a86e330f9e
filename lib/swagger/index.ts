import type { INestApplicationContext } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { Engine } from '../nest/engine.js';
import type { OpenAPIObject } from './open-api.js';
import { describeOperation, SCHEMA_NAME, type Operation } from './operation.js';
import { routeFinder } from './route-finder.js';

/** A path item also holds parameters, servers and descriptions. */
const isOperation = (value: unknown): value is Operation =>
  typeof value === 'object' && value !== null && 'responses' in value;

/**
 * Returns a copy of the OpenAPI `document` in which each limited operation has its 429 and 503 responses, the
 * rate-limit headers and the limits that apply. Exempt operations are unchanged.
 */
export function withRateLimits<Document extends { paths: object }>(
  app: Pick<INestApplicationContext, 'get'>,
  document: Document,
): Document {
  const { table, settings } = app.get(Engine, { strict: false });
  const find = routeFinder(table.routes, app.get(ApplicationConfig, { strict: false }).getGlobalPrefix());
  // Through JSON, so that operations which shared an object no longer do.
  const result = JSON.parse(JSON.stringify(document)) as Document & OpenAPIObject;

  for (const [path, item] of Object.entries<object>(result.paths)) {
    for (const [method, operation] of Object.entries(item)) {
      if (!isOperation(operation)) continue;
      const route = find(method.toUpperCase(), path, operation.operationId);
      if (route && route.exemption === undefined) describeOperation(operation, route, settings.contract);
    }
  }
  const schemas = ((result.components ??= {}).schemas ??= {});
  schemas[SCHEMA_NAME] = structuredClone(settings.contract.openApi?.body ?? { type: 'object' });
  return result;
}

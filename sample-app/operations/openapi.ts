import type { INestApplication } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { withRateLimits } from 'nestjs-scoped-rate-limit/swagger';
import { KEY_HEADERS } from '../auth/key.guard.js';

/** Serves Swagger UI at `/docs` and its document at `/v1/openapi.json`. */
export function serveOpenApi(app: INestApplication): void {
  const builder = new DocumentBuilder()
    .setTitle('Sample API')
    .setDescription('Each limited operation lists its limits under its 429 response.')
    .setVersion('1')
    .addBearerAuth();
  for (const name of Object.keys(KEY_HEADERS))
    builder.addApiKey({ type: 'apiKey', in: 'header', name }, name);

  const document = withRateLimits(app, SwaggerModule.createDocument(app, builder.build()));
  SwaggerModule.setup('docs', app, document, {
    customSiteTitle: 'Sample API',
    jsonDocumentUrl: 'v1/openapi.json',
    raw: ['json'],
    swaggerOptions: { validatorUrl: null },
  });
}

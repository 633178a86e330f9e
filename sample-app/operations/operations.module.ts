import { Module } from '@nestjs/common';
import { BackofficeController } from './backoffice.controller.js';
import { HealthController } from './health.controller.js';
import { MetricsController } from './metrics.controller.js';

/** The routes that every profile has for those who run it. */
@Module({ controllers: [HealthController, BackofficeController, MetricsController] })
export class OperationsModule {}

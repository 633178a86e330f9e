import { Controller, Get, Header, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { ApiExcludeController } from '@nestjs/swagger';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { recordRateLimitMetrics } from 'nestjs-scoped-rate-limit/otel';

@Controller('metrics')
@ApiExcludeController()
export class MetricsController implements OnModuleInit, OnApplicationShutdown {
  private readonly exporter = new PrometheusExporter({ preventServerStart: true });
  private readonly provider = new MeterProvider({ readers: [this.exporter] });

  constructor(private readonly app: ModuleRef) {}

  onModuleInit(): void {
    recordRateLimitMetrics(this.app, this.provider);
  }

  onApplicationShutdown(): Promise<void> {
    return this.provider.shutdown();
  }

  @Get()
  @Header('Content-Type', 'text/plain; version=0.0.4')
  async scrape(): Promise<string> {
    return new PrometheusSerializer().serialize((await this.exporter.collect()).resourceMetrics);
  }
}

import { Controller, Get } from '@nestjs/common';
import { RateLimiter } from 'nestjs-scoped-rate-limit';

@Controller('v1/health')
export class HealthController {
  constructor(private readonly limiter: RateLimiter) {}

  /** Always a 200: all processes lose Redis together, and a load balancer must not drop them all for it. */
  @Get()
  async health(): Promise<{ status: 'ok'; store: 'up' | 'down' }> {
    return { status: 'ok', store: (await this.limiter.checkStore()).status };
  }
}

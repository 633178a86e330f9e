import { Controller, Get } from '@nestjs/common';
import { CallerId, RequireToken } from '../../auth/auth.decorator.js';
import { ChargesService, type Charge } from '../charges.service.js';

/** What the merchants' own web portal calls. */
@Controller('v1/internal/portal')
@RequireToken()
export class PortalController {
  constructor(private readonly charges: ChargesService) {}

  @Get('balance')
  balance(@CallerId() merchant: string): { pendingCents: number; paidCents: number } {
    const totals: Record<Charge['status'], number> = { pending: 0, paid: 0 };
    for (const { status, amountCents } of this.charges.of(merchant)) totals[status] += amountCents;
    return { pendingCents: totals.pending, paidCents: totals.paid };
  }
}

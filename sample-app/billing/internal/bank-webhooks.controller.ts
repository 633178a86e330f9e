import { Body, Controller, HttpCode, Post } from '@nestjs/common';
import { RequireKey } from '../../auth/auth.decorator.js';
import { ExampleBody } from '../../common/example-body.decorator.js';
import { textPipe } from '../../common/input.pipe.js';
import { ChargesService, type Charge } from '../charges.service.js';

@Controller('v1/internal/webhooks')
@RequireKey('X-Bank-Key')
export class BankWebhooksController {
  constructor(private readonly charges: ChargesService) {}

  /** The bank reports that a charge was paid. */
  @Post('bank')
  @HttpCode(200)
  @ExampleBody({ chargeId: 'the id of a charge' })
  paid(@Body('chargeId', textPipe) chargeId: string): Charge {
    return this.charges.markPaid(chargeId);
  }
}

import { Controller, Get, Header } from '@nestjs/common';
import { ApiParam } from '@nestjs/swagger';
import { RequireToken } from '../auth/auth.decorator.js';
import { centsBy, distinct, SALES, salesCsv, type Sale } from './sales.js';

const Business = ApiParam({ name: 'uuid', example: 'b1' });

/** What other companies' apps call. */
@Controller('api/:userId')
@RequireToken()
@ApiParam({ name: 'userId', example: '1' })
export class PublicApiController {
  @Get('establishment/:establishmentId/clients')
  @ApiParam({ name: 'establishmentId', example: '1' })
  clients(): string[] {
    return distinct('client');
  }

  @Get('business/:uuid/integrations/products')
  @Business
  products(): string[] {
    return distinct('product');
  }

  @Get('business/:uuid/integrations/sales')
  @Business
  sales(): readonly Sale[] {
    return SALES;
  }

  @Get('business/:uuid/exports/sales')
  @Business
  @Header('Content-Type', 'text/csv')
  export(): string {
    return salesCsv();
  }

  @Get('business/:uuid/reports/financial')
  @Business
  report(): Record<string, number> {
    return centsBy('day');
  }
}

import { Controller, Get, Header, NotFoundException, Param, ParseIntPipe } from '@nestjs/common';
import { RequireToken } from '../auth/auth.decorator.js';
import { centsBy, SALES, salesCsv, type Sale } from './sales.js';

/** What the shop's own front end calls. */
@Controller('api')
@RequireToken()
export class SessionController {
  @Get('sales')
  sales(): readonly Sale[] {
    return SALES;
  }

  @Get('sales/export')
  @Header('Content-Type', 'text/csv')
  export(): string {
    return salesCsv();
  }

  @Get('sales/resume')
  resume(): Record<string, number> {
    return centsBy('product');
  }

  @Get('sales/:id')
  sale(@Param('id', ParseIntPipe) id: number): Sale {
    const sale = SALES.find((one) => one.id === id);
    if (sale === undefined) throw new NotFoundException(`There is no sale ${id}.`);
    return sale;
  }

  @Get('financial/extract')
  extract(): Record<string, number> {
    return centsBy('client');
  }

  @Get('financial/cashflow/by')
  cashflow(): Record<string, number> {
    return centsBy('day');
  }
}

import { Injectable, NotFoundException } from '@nestjs/common';

export interface Customer {
  readonly id: number;
  readonly name: string;
}

const DEMO_CUSTOMERS = 250;

@Injectable()
export class CustomersService {
  private readonly customers: Customer[] = [];

  constructor() {
    for (let id = 1; id <= DEMO_CUSTOMERS; id++) this.add(`Customer ${id}`);
  }

  add(name: string): Customer {
    const customer = { id: this.customers.length + 1, name };
    this.customers.push(customer);
    return customer;
  }

  get(id: number): Customer {
    const customer = this.customers[id - 1];
    if (customer === undefined) throw new NotFoundException(`There is no customer ${id}.`);
    return customer;
  }

  after(id: number, count: number): Customer[] {
    return this.customers.slice(id, id + count);
  }
}

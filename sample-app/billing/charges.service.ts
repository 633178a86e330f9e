import { randomUUID } from 'node:crypto';
import { Injectable, NotFoundException, UnprocessableEntityException } from '@nestjs/common';
import { CustomersService } from './customers.service.js';

export interface Order {
  readonly customerId: number;
  readonly amountCents: number;
}

export interface Charge extends Order {
  readonly id: string;
  readonly merchant: string;
  status: 'pending' | 'paid';
}

/** Charges live in this process. A real app keeps them and their keys in one database transaction. */
@Injectable()
export class ChargesService {
  private readonly byId = new Map<string, Charge>();
  private readonly byKey = new Map<string, Charge>();

  constructor(private readonly customers: CustomersService) {}

  /** A merchant who repeats an idempotency key gets the first charge again. */
  create(merchant: string, order: Order, idempotencyKey: string | undefined): Charge {
    const key = JSON.stringify([merchant, idempotencyKey]);
    const earlier = this.byKey.get(key);
    if (earlier !== undefined) {
      if (earlier.customerId === order.customerId && earlier.amountCents === order.amountCents)
        return earlier;
      throw new UnprocessableEntityException('This Idempotency-Key was used for a different charge.');
    }

    this.customers.get(order.customerId);
    const charge: Charge = { id: randomUUID(), merchant, ...order, status: 'pending' };
    this.byId.set(charge.id, charge);
    if (idempotencyKey) this.byKey.set(key, charge);
    return charge;
  }

  of(merchant: string): Charge[] {
    return [...this.byId.values()].filter((charge) => charge.merchant === merchant);
  }

  markPaid(id: string): Charge {
    const charge = this.byId.get(id);
    if (charge === undefined) throw new NotFoundException(`There is no charge ${id}.`);
    charge.status = 'paid';
    return charge;
  }
}

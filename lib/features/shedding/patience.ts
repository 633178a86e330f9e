/** It is the median over the last so many clients that gave up, and takes most of them. */
const CLIENTS = 5;
const LEAST_CLIENTS = 3;

/** How long clients wait before they give up. */
export class Patience {
  ms = Infinity;
  private readonly waitsMs: number[] = [];

  add(waitedMs: number): void {
    const { waitsMs } = this;
    if (waitsMs.push(waitedMs) > CLIENTS) waitsMs.shift();
    if (waitsMs.length < LEAST_CLIENTS) return;
    this.ms = [...waitsMs].sort((one, other) => one - other)[(waitsMs.length - 1) >> 1]!;
  }

  forget(): void {
    this.ms = Infinity;
    this.waitsMs.length = 0;
  }
}

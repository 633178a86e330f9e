/** What happened this long ago counts for about a third. */
const MEMORY_MS = 5000;

/** The share of a lane's recent requests that were shed, or whose clients gave up. */
export class Losses {
  share = 0;
  private lost = 0;
  private all = 0;
  private addedAt = 0;

  add(isLost: boolean, now: number): void {
    const fading = Math.exp((this.addedAt - now) / MEMORY_MS);
    this.addedAt = now;
    this.lost = fading * this.lost + Number(isLost);
    this.all = fading * this.all + 1;
    this.share = this.lost / this.all;
  }
}

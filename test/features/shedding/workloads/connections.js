// How requests reach a server: on a connection that its client has kept, or through the kernel's backlog of new ones.

/** Node's default. A connection that finds the backlog full is tried again after a second, then two, and so on. */
const BACKLOG = 511;
const RETRY_MS = 1000;

/**
 * Node accepts one connection in a turn of its loop, and reads it in the next. So when turns are long, requests on kept
 * connections overtake the others. `open()` is the server accepting a connection, which it returns.
 */
export class Connections {
  #kept = [];
  #backlog = [];

  constructor(loop, open, keptAtStart = 0) {
    Object.assign(this, { loop, open });
    for (let n = 0; n < keptAtStart; n++) this.#kept.push({ connection: open(), since: 0 });
  }

  /** Calls `read(connection)` when the server reads a request that was sent `at` some time. */
  send({ at, patienceMs }, read) {
    const index = this.#kept.findLastIndex(({ since }) => since <= at);
    if (index >= 0) read(this.#kept.splice(index, 1)[0].connection);
    else this.#connect(at, at + patienceMs, RETRY_MS, read);
  }

  keep(connection) {
    this.#kept.push({ connection, since: this.loop.now });
  }

  #connect(at, givesUpAt, retryMs, read) {
    const retryAt = at + retryMs;
    if (this.#backlog.length <= BACKLOG) {
      if (this.#backlog.push(read) === 1) this.#accept();
    } else if (retryAt < givesUpAt)
      this.loop.input(retryAt, () => this.#connect(retryAt, givesUpAt, 2 * retryMs, read));
  }

  #accept() {
    const connection = this.open();
    this.loop.input(this.loop.now, () => {
      this.#backlog.shift()(connection);
      if (this.#backlog.length > 0) this.#accept();
    });
  }
}

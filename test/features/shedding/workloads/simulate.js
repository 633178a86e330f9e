// Runs a workload against the real app, on a virtual clock and over sockets in memory.
import { EventLoop } from './event-loop.js';
import { Duplex } from 'node:stream';
import { createApp, textOf } from './app.js';
import { Connections } from './connections.js';
import { World } from './world.js';

/** What it costs the process to accept a connection, to read a request, and to write an answer. */
const IO_MS = 0.05;

class Socket extends Duplex {
  remoteAddress = '127.0.0.1';
  onAnswer = undefined;

  _read() {}

  _write(chunk, _encoding, done) {
    if (chunk.latin1Slice(0, Math.min(5, chunk.length)) === 'HTTP/')
      this.onAnswer(Number(chunk.latin1Slice(9, 12)));
    done();
  }
}

/** Returns a result for each request: its `status` and `latencyMs`, if it was answered before its client gave up. */
export async function simulate(workload, requests, capacity) {
  const { ioMs = IO_MS } = workload;
  const loop = new EventLoop();
  const world = new World(workload, loop);
  const results = requests.map(() => ({}));
  const app = await createApp(workload, capacity, (index) => world.serve(requests[index], results[index]));
  const sockets = [];
  const connections = new Connections(loop, accept, workload.keptConnections);
  let open = requests.length;

  function accept() {
    const socket = new Socket();
    sockets.push(socket);
    loop.burn(ioMs);
    app.getHttpServer().emit('connection', socket);
    return socket;
  }

  function send(index) {
    const { at, patienceMs } = requests[index];
    const givesUpAt = at + patienceMs;
    const givingUp = loop.input(givesUpAt, () => open--);
    connections.send(requests[index], (socket) => {
      const closing = loop.input(givesUpAt, () => socket.destroy());
      socket.onAnswer = (status) => {
        loop.burn(ioMs);
        if (loop.now > givesUpAt) return;
        givingUp.isCancelled = closing.isCancelled = true;
        open--;
        Object.assign(results[index], { status, latencyMs: loop.now - at });
        if (!workload.closesConnections) connections.keep(socket);
      };
      loop.burn(ioMs);
      socket.push(textOf(requests[index], index));
    });
  }

  loop.input(0, () => world.start());
  for (let index = requests.length - 1; index >= 0; index--)
    loop.input(requests[index].at, () => send(index));
  await loop.run(() => open === 0);
  world.stop();
  for (const socket of sockets) socket.destroy();
  await app.close();
  return results;
}

import { performance } from 'node:perf_hooks';
import { bearerSubjectOf } from '../../caller/subjects.js';
import { awaitsBody } from '../../core/http.js';
import type { Call } from '../../pipeline/call.js';
import type { Hold, Permit, Progress } from '../../pipeline/ending.js';
import { DEFAULT_MAX_HOLD_MS } from '../../policy/policy.js';
import { whileReading } from '../../transports/http/request-body.js';
import type { HttpCall } from '../../transports/http/http-call.js';
import { followWrites, whenBegun } from '../../transports/http/response-end.js';
import { isUpgrade } from '../../transports/websocket/messages.js';
import type { Capacity } from './capacity.js';
import { InFlight } from './in-flight.js';
import type { Ticket, WaitEnd } from './lane.js';
import { priorityOf } from './request-priority.js';
import type { RouteLoad } from './route-load.js';

/**
 * An HTTP request's place in flight, and its place in the queue for one. The fields of a GraphQL document share
 * both, so each method takes the `call` that asks.
 */
export class CapacityPermit extends InFlight implements Permit {
  /** Whether it has gone without its place at the last point, since its body was still arriving. */
  private awaitsBody = false;
  private lastWait: WaitEnd | 'simulated' | undefined = undefined;
  /** It is kept after a wait in vain, so that a document's later fields do not wait again. */
  private waiting: Promise<WaitEnd> | undefined = undefined;
  /** How closely it follows the response. */
  private follows: 'nothing' | 'head' | 'writes' = 'nothing';

  constructor(
    capacity: Capacity,
    private readonly request: HttpCall,
  ) {
    super(capacity);
  }

  /** With no queue it is shed at once, unless its client has gone. That is no 503, and refunds nothing. */
  get mayWait(): boolean {
    return this.capacity.hasQueue || this.request.isClientGone;
  }

  /** Returns false if there is no room, so that the request has to wait or be shed. */
  enter(call: Call): boolean {
    const { enforcement } = call.host.limiter.switches;
    const isAdmitted = call.point === 'handler' && !this.request.ending.isResponseOver && !this.awaitsBody;
    if (!isAdmitted && enforcement !== 'off' && !this.isTaken) {
      const isOpen = this.capacity.isOpen(this.loadOf(call), performance.now());
      if (!isOpen && enforcement === 'on') return false;
      if (!isOpen) this.simulateWait(call);
    }
    this.occupy(call);
    this.hold(call);
    return true;
  }

  /** Resolves when the place is taken, or will not be. A dry run may have begun since it found no room. */
  wait(call: Call): Promise<WaitEnd> {
    const { switches, signals } = call.host.limiter;
    if (this.isTaken || switches.enforcement !== 'on') return Promise.resolve('started');
    return (this.waiting ??= new Promise<WaitEnd>((resolve) => {
      const end: Ticket['end'] = (how, waitedMs, lane) => {
        this.lastWait = how;
        resolve(how);
        if (how !== 'started') return;
        this.waiting = undefined;
        this.takeAfterWait(this.loadOf(call), waitedMs, lane);
        signals.waitsMs.send(waitedMs);
      };
      this.join(call, () => this.request.isClientGone, end);
    }));
  }

  /** Has the request's end release it, whatever becomes of the request from here. */
  hold({ point, route }: Call): void {
    const { ending, outgoing } = this.request;
    if (this.follows === 'nothing') {
      this.follows = 'head';
      whenBegun(outgoing, (status) => ending.answered(status));
    }
    if (this.follows === 'head' && point === 'handler' && route.handler?.takesResponse)
      this.followOwnResponse();
    ending.hold(this);
  }

  /** While work runs, the place is for the work that is not idle. With none, it is for the way to an answer. */
  update(progress: Progress): void {
    const { running, idle, status } = progress;
    if (this.request.phase === 'refused') this.free();
    else if (running > 0 ? running === idle : status !== undefined) this.release(progress);
    else if (progress.isResponseOver && status === undefined) this.abandon();
  }

  /** How soon a request is turned down, or its client leaves, says nothing of the load, unless its handler took time. */
  release({ status, handled }: Progress): void {
    const isTurnedDown = status === undefined || (status >= 400 && status < 500);
    if (isTurnedDown && (handled === undefined || this.isAnsweredAtOnce)) this.free();
    else this.finish();
  }

  holds(): Hold[] {
    if (!this.isTaken) return [];
    const description = 'its share of the capacity';
    return [{ key: this, maxMs: DEFAULT_MAX_HOLD_MS, description, revoke: () => this.free() }];
  }

  /** Takes the place, room or not, if the request is load on the process from this point on. */
  private occupy(call: Call): void {
    const { point, route, parent } = call;
    const { incoming } = this.request;
    // A long poll, an event stream or a WebSocket is idle for most of its life.
    const isIdle = point === 'gate' ? isUpgrade(incoming) : route.isIdle;
    // A field speaks only for itself, and not for the rest of its document.
    const isWhole = parent === undefined;
    // A body may be sent as slowly as its client likes. A route's interceptor may be what reads it, as for an upload.
    this.awaitsBody = !isIdle && isWhole && point !== 'handler' && awaitsBody(incoming);
    if (isIdle || this.awaitsBody) {
      if (isWhole) this.free();
      return;
    }
    if (!this.isTaken) this.take(this.loadOf(call), performance.now());
    if (point === 'handler' && isWhole && awaitsBody(incoming)) this.followUpload(this.loadOf(call));
  }

  /** A handler that reads its own upload waits for nothing but its client, and is load again once it has it all. */
  private followUpload(route: RouteLoad): void {
    const { incoming, ending } = this.request;
    whileReading(incoming, {
      begins: () => this.free(),
      ends: () => ending.running > 0 && this.take(route, performance.now()),
    });
  }

  private loadOf({ route }: Call): RouteLoad {
    return this.capacity.controller.loadOf(route);
  }

  /** A handler that writes the response itself may be waiting for nothing but its client. */
  private followOwnResponse(): void {
    const { incoming, outgoing, ending } = this.request;
    this.follows = 'writes';
    followWrites(incoming, outgoing, {
      streamsEvents: () => this.finish(),
      waitsForCaller: () => this.pause(),
      callerHasCaughtUp: () => {
        this.resume();
        ending.releaseIfDone();
      },
    });
  }

  /** In a dry run, a ticket waits in the request's place, to report whether it would have been shed. */
  private simulateWait(call: Call): void {
    if (this.lastWait !== undefined) return;
    this.lastWait = 'simulated';
    // While requests lie unread, one that has been served at once would still have been waiting.
    const isGone = (): boolean =>
      this.request.isClientGone && !this.isAbandoned && !this.capacity.loop.isBehind(performance.now());
    this.join(call, isGone, (how) => {
      if (how === 'shed') call.host.limiter.signals.reportShed('would-shed', 'capacity', call);
    });
  }

  private join(call: Call, isGone: Ticket['isGone'], end: Ticket['end']): void {
    const { capacity, request } = this;
    const priority = (call.ownPriority ??= priorityOf(call, capacity.controller.settings));
    const bearer = bearerSubjectOf(request.incoming);
    const hasHadTurn = this.lastWait === 'started';
    capacity.join(this.loadOf(call), { priority, address: call.address, bearer, hasHadTurn, isGone, end });
  }
}

import { ADMIN_ROUTE } from '../vocabulary.js';
import { ExpectedAdminRequest } from './admin-request.js';
import { Blocks } from './blocks.js';
import { Budgets } from './budgets.js';
import { Capacity } from './capacity.js';
import { LateCharges } from './late-charges.js';
import { Logins } from './logins.js';
import { hitsOf } from './policies.js';
import { RememberedRefusals } from './remembered-refusals.js';
import { ExpectedRequest } from './request.js';
import { Traffic } from './traffic.js';

/** What an app with this configuration should do. It has a method for each kind of step, as `RealApp` does. */
export class Model {
  requests = [];
  traffic = new Traffic(this);
  /** The names of the situations that the run has reached. */
  seen = new Set();
  /** Set once the run has reached a situation in which the docs allow more than one behaviour. */
  unspecifiedBy;
  #enforcement = {};
  #maintenance = {};

  constructor(config) {
    this.config = config;
    this.budgets = new Budgets(this);
    this.blocks = new Blocks(this);
    this.capacity = new Capacity(this, config.capacity);
    this.lateCharges = new LateCharges(this);
    this.rememberedRefusals = new RememberedRefusals(this);
    this.logins = new Logins(this, config.logins);
  }

  get enforcement() {
    return this.budgets.nowMs < this.#enforcement.endMs ? this.#enforcement.mode : 'on';
  }

  get maintenance() {
    return this.budgets.nowMs < this.#maintenance.endMs && this.#maintenance.isOn;
  }

  send({ request }) {
    const Expected = request.route === ADMIN_ROUTE ? ExpectedAdminRequest : ExpectedRequest;
    this.requests.push(new Expected(this, request));
    this.resume({ id: this.requests.length - 1 });
  }

  resume({ id }) {
    this.requests[id].resume();
    this.#serveQueue();
  }

  hangUp({ id }) {
    this.requests[id].hangUp();
    this.#serveQueue();
  }

  advance({ ms }) {
    const { budgets } = this;
    const isReached = (endMs) => budgets.nowMs < endMs && endMs <= budgets.nowMs + ms;
    if ([this.#enforcement.endMs, ...budgets.endsOfSetLimitsMs].some(isReached)) this.#noteChangeOfRules();
    if ([this.#enforcement.endMs, this.#maintenance.endMs].some(isReached)) this.saw('a switch that expires');
    if (this.blocks.all.some(({ endMs }) => isReached(endMs))) this.saw('an operator’s block that expires');
    budgets.nowMs += ms;
  }

  block({ policy, subject, expiresInMs }) {
    if (this.requests.some(({ place, leftIn }) => (place ?? leftIn) === 'queue'))
      this.unspecified('how soon a block reaches a request in the queue');
    this.blocks.set(policy, subject, expiresInMs);
  }

  unblock({ policy, subject }) {
    this.blocks.set(policy, subject, 0);
  }

  setOverride({ policy, subject, amount, expiresInMs }) {
    this.budgets.setOverride(policy, subject, { ...amount, expiresInMs });
  }

  clearOverride({ policy, subject }) {
    this.budgets.clearOverride(policy, subject);
  }

  setLimit({ policy, amount, expiresInMs }) {
    this.#noteChangeOfRules();
    this.budgets.setLimit(policy, { ...amount, expiresInMs });
  }

  clearLimit({ policy }) {
    this.#noteChangeOfRules();
    this.budgets.setLimit(policy, undefined);
  }

  reset({ policy, subject }) {
    if (this.requests.some(({ leftIn }) => leftIn === 'queue'))
      this.unspecified('how soon the queue charges a request whose client has left');
    this.budgets.reset(policy, subject);
  }

  setEnforcement({ mode, expiresInMs = Infinity }) {
    this.#noteChangeOfRules();
    this.#enforcement = { mode, endMs: this.budgets.nowMs + expiresInMs };
  }

  setMaintenance({ isOn, expiresInMs = Infinity }) {
    this.#maintenance = { isOn, endMs: this.budgets.nowMs + expiresInMs };
  }

  /** What the request would spend at these points, with the `account` of a login if that has been read. */
  hitsOf(request, points, account) {
    if (this.enforcement === 'off') return [];
    return [...hitsOf(this.config, request), ...this.logins.hitsOf(request, account)]
      .filter(({ point }) => points.includes(point))
      .map((hit) => ({ ...hit, shadow: hit.shadow || this.enforcement === 'shadow' }));
  }

  unspecified(question) {
    this.unspecifiedBy ??= question;
  }

  saw(situation) {
    this.seen.add(situation);
  }

  sawRefusal({ hit, banned, blocked }, point) {
    if (hit.shadow) return this.saw('a shadow policy that would refuse');
    this.saw(`a 429 at ${point}`);
    this.saw(hit.isLogin ? `a 429 by ${hit.name}` : `a 429 by a ${hit.algorithm}`);
    const holders = this.requests.filter(
      ({ spending }) => spending.has(hit) && hit.algorithm === 'concurrency',
    );
    for (const { leftIn } of holders)
      if (leftIn) this.saw(`a 429 for a slot whose client left in the ${leftIn}`);
    if (banned) this.saw('a ban');
    if (blocked) this.saw('a block');
  }

  #noteChangeOfRules() {
    if (this.requests.some(({ isBeforeGuards }) => isBeforeGuards))
      this.unspecified('which rules hold for a request that has passed the gate and no guard');
  }

  #serveQueue() {
    for (let next; (next = this.capacity.next());) next.resume();
  }
}

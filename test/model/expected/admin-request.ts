import { ADMIN_LIMIT, ADMIN_WINDOW_MS, afterMiddleware, userOf } from '../vocabulary.js';
import { isTrusted } from './policies.js';
import { responseOf } from './responses.js';
import { Spending } from './spending.js';

const attemptOf = ({ ip, isCrossSite }) => ({
  name: 'admin-auth',
  budget: 'admin-auth',
  by: 'ip',
  algorithm: 'window',
  limit: isCrossSite ? ADMIN_LIMIT / 2 : ADMIN_LIMIT,
  windowMs: ADMIN_WINDOW_MS,
  subject: ip,
  partition: '',
  cost: 1,
});

/** A request to the route with `@RateLimitAdmin()`. Nothing refuses it but its IP address's failures to authenticate. */
export class ExpectedAdminRequest {
  place;
  response;
  handlerRuns = 0;
  isGone = false;

  #life = this.#live();
  /** It counts as a failure until the request has succeeded. */
  #charge;

  constructor(model, request) {
    this.model = model;
    this.request = request;
    this.spending = new Spending(model);
  }

  get isCounted() {
    return this.#charge !== undefined;
  }

  resume() {
    this.place = this.#life.next().value;
  }

  /** The attempt ends here. It has failed unless it has passed the guards. */
  hangUp() {
    this.isGone = true;
    if (this.place === 'middleware')
      this.model.unspecified('whether an admin request that is abandoned in middleware counts twice');
    if (this.isCounted) this.model.saw(`an admin request that is abandoned in the ${this.place}`);
    this.#end(this.place === 'handler');
  }

  *#live() {
    const answer = yield* this.#serve();
    this.#end(this.handlerRuns > 0 && answer.status !== 401);
    if (!this.isGone) this.response = responseOf(this.model, this.request, { decisions: [], ...answer });
  }

  *#serve() {
    const { model, request } = this;
    const refusal = isTrusted(model.config, request) ? undefined : this.#begin();
    if (refusal) return { status: 429, decisions: [refusal] };
    this.#noteWhatItPasses();

    yield* this.#pause('middleware');
    if (request.middleware === 'answers') return { status: 401 };
    const changed = afterMiddleware(request);
    if (isTrusted(model.config, changed)) this.#end(true);

    yield* this.#pause('guard');
    if (changed.token && !userOf(changed.token)) return { status: 401 };

    this.handlerRuns++;
    yield* this.#pause('handler');
    return { status: request.status };
  }

  *#pause(place) {
    if (this.request.holds.includes(place)) yield place;
  }

  /** Returns the decision if it is a refusal. */
  #begin() {
    const { model, request } = this;
    const [decision] = model.budgets.charge([attemptOf(request)]);
    this.#charge = decision.charge;
    if (decision.allowed) return undefined;
    if (model.requests.some((other) => other.isCounted && other.request.ip === request.ip))
      model.unspecified('how long an admin request waits for attempts in flight, which goes by real time');
    model.rememberedRefusals.note([decision]);
    model.saw(request.isCrossSite ? 'a 429 for a cross-site admin request' : 'a 429 for an admin request');
    if (model.enforcement !== 'on') model.saw('a 429 for an admin request while limits are not enforced');
    return decision;
  }

  #end(hasSucceeded) {
    if (hasSucceeded) this.#charge?.refund();
    this.#charge = undefined;
  }

  #noteWhatItPasses() {
    const { model, request } = this;
    if (model.maintenance) model.saw('an admin request in maintenance');
    if (model.blocks.hasIp(request.ip)) model.saw('an admin request from a blocked IP address');
    if (model.capacity.mustShed(this) || model.capacity.mustQueue(this))
      model.saw('an admin request over capacity');
  }
}

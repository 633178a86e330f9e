import { isUndeclared, LOGIN_ROUTE } from '../vocabulary.js';
import { lowest, secondsOf } from './numbers.js';
import { policiesOn, SUBJECTS } from './policies.js';

const BEFORE_AUTH = ['ip', 'bearer', 'key before auth'];

/** What each point knows of a client. Where no guard follows, the gate asks for a key too. */
const KNOWN_AT = {
  'the gate': ({ route }) => (isUndeclared(route) ? BEFORE_AUTH : ['ip', 'bearer']),
  'the first guard': () => BEFORE_AUTH,
  'a late charge': () => BEFORE_AUTH,
  'the last guard': () => ['token', 'key after auth'],
};

/** The scenarios' IP addresses differ only in their last byte. */
function isInRange(ip, range) {
  const [base, length = 32] = range.split('/');
  const networkOf = (address) => address.split('.')[3] >> (32 - length);
  return networkOf(ip) === networkOf(base);
}

/** The IP addresses, ranges and subjects that an operator has blocked. */
export class Blocks {
  #blocks = new Map();

  constructor(model) {
    this.model = model;
  }

  /** `subject` is an address or a range under a policy by IP address. With an `expiresInMs` of 0, it lifts the block. */
  set(policy, subject, expiresInMs = Infinity) {
    const { by } = this.model.config.policies.find(({ name }) => name === policy);
    const block = { policy, by, subject, endMs: this.model.budgets.nowMs + expiresInMs };
    this.#blocks.set(`${by === 'ip' ? '' : policy} ${subject}`, block);
  }

  /** The blocks that are in force. */
  get all() {
    return [...this.#blocks.values()].filter(({ endMs }) => this.model.budgets.nowMs < endMs);
  }

  hasIp(ip) {
    return this.all.some(({ by, subject }) => by === 'ip' && isInRange(ip, subject));
  }

  /** The decision that refuses the request at this point, if any. */
  refusalOf(request, point) {
    const { model } = this;
    const shutsOut = ({ by, subject }) =>
      KNOWN_AT[point](request).includes(by) &&
      (by === 'ip' ? isInRange(request.ip, subject) : SUBJECTS[by](request) === subject);
    const [block, tied] = lowest(this.all.filter(shutsOut), ({ endMs }) => -endMs);
    if (block === undefined || model.enforcement === 'off') return undefined;
    if (tied) model.unspecified('which of two blocks that end together a refusal names');
    model.saw(`a blocked client at ${point}`);
    if (model.enforcement === 'shadow') model.saw('a blocked client in a dry run');
    return {
      hit: { name: block.by === 'ip' ? this.#ipPolicyOn(request.route) : block.policy, by: block.by },
      allowed: false,
      size: 0,
      remaining: 0,
      waitSeconds: secondsOf(block.endMs - model.budgets.nowMs),
      isHopeless: block.endMs === Infinity,
    };
  }

  #ipPolicyOn(route) {
    const { config } = this.model;
    const own = policiesOn(config, route).find(({ by }) => by === 'ip');
    return own?.name ?? (config.logins && route === LOGIN_ROUTE ? 'login-address' : 'ip');
  }
}

export { SLOT_WAIT_MS } from '../../meters/concurrency/rules.js';

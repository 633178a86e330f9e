export { EXACT_UP_TO } from '../../meters/window/sliding-log.js';

export { LONGEST_WAIT_MS, TOTALS_WRAP } from '../../meters/token-bucket/memory.js';

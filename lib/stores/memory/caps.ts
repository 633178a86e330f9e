/** The most that a memory store holds. */
export interface Caps {
  readonly maxKeys: number;
  readonly maxBytes: number;
}

const DEFAULTS: Caps = { maxKeys: 250_000, maxBytes: 128_000_000 };
const BYTES_PER_KEY = DEFAULTS.maxBytes / DEFAULTS.maxKeys;

/** A cap that is left out has its default, and grows in step with the other if that one is raised. */
export const capsOf = (maxKeys: number | undefined, maxBytes: number | undefined): Caps => ({
  maxKeys: maxKeys ?? Math.max(DEFAULTS.maxKeys, Math.floor((maxBytes ?? 0) / BYTES_PER_KEY)),
  maxBytes: maxBytes ?? Math.max(DEFAULTS.maxBytes, (maxKeys ?? 0) * BYTES_PER_KEY),
});

/** The lowest cap in bytes. A lower value was surely meant as megabytes. */
export const MIN_BYTES = 100_000;

/** In the order in which queued requests are served. */
export const PRIORITIES = ['critical', 'normal', 'low'] as const;

export type Priority = (typeof PRIORITIES)[number];

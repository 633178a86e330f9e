/** A hosting platform whose apps cannot be reached from the internet except through its own proxy. */
export interface Hosting {
  /** The variables that it sets, which a developer's machine does not have. */
  readonly variables: readonly string[];
  /** How far from the end of `X-Forwarded-For` its proxy writes the caller's address. */
  readonly hops: number;
  /** A header that its proxy always overwrites with that address. */
  readonly header?: string;
  /** Set if its apps usually have further proxies before that one, whose number it does not promise. */
  readonly hasEdge?: boolean;
}

/** The first that matches holds. */
const HOSTINGS: Record<string, Hosting> = {
  Heroku: { variables: ['DYNO'], hops: 1 },
  Firebase: { variables: ['K_SERVICE', 'K_REVISION', 'FIREBASE_CONFIG'], hops: 1, hasEdge: true },
  'Cloud Run': { variables: ['K_SERVICE', 'K_REVISION'], hops: 1 },
  Fly: { variables: ['FLY_APP_NAME'], hops: 2, header: 'fly-client-ip' },
  Vercel: { variables: ['VERCEL', 'VERCEL_REGION'], hops: 1 },
};

export const hostingOf = (env: NodeJS.ProcessEnv): Hosting | undefined =>
  Object.values(HOSTINGS).find(({ variables }) => variables.every((name) => env[name]));

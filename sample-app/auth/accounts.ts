/** Demo accounts. A real app keeps hashes of these secrets in its database. */
export const USERS = [{ email: 'demo@example.com', password: 'demo-password' }] as const;

export const CLIENTS = [
  { clientId: 'acme', clientSecret: 'demo-secret-acme' },
  { clientId: 'globex', clientSecret: 'demo-secret-globex' },
] as const;

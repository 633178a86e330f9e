import { RetryGaveUpError } from 'nestjs-scoped-rate-limit/client';

/** Sends each event in the outbox. What stays in it never got through: call again later to resend it. */
export async function deliver(client: typeof fetch, url: string, outbox: Map<string, string>): Promise<void> {
  const send = async ([id, body]: [string, string]): Promise<void> => {
    const headers = { 'content-type': 'application/json', 'idempotency-key': id };
    try {
      const response = await client(url, { method: 'POST', headers, body });
      await response.body?.cancel();
      if (response.ok) outbox.delete(id);
    } catch (error) {
      if (!(error instanceof RetryGaveUpError)) throw error;
    }
  };
  await Promise.all([...outbox].map(send));
}

/**
 * A copy of `text` that shares no memory with it. V8 keeps a substring as a view of the whole, so an IP address cut
 * from a forwarded header would keep that header alive for as long as its bucket.
 */
export const detach = (text: string): string => JSON.parse(JSON.stringify(text)) as string;

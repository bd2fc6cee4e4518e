import { executionIdFor, fulfil, StubConflictError, StubNotFoundError } from "tekhen:callbacks";

export default async function callback(request) {
  const body = await request.arrayBuffer();
  if (!(await isSigned(body, request.headers.get("x-signature") ?? ""))) {
    return new Response("bad signature", { status: 401 });
  }
  const { order, receipt, declined } = JSON.parse(new TextDecoder().decode(body));
  const stub = `${executionIdFor("shop:orders/saga.place", order)}.n:payment_1`;
  try {
    fulfil(stub, declined ? { err: declined } : { ok: receipt }); // A repeat succeeds too.
  } catch (error) {
    if (error instanceof StubNotFoundError) return new Response("not yet", { status: 503 });
    if (error instanceof StubConflictError) return new Response("settled otherwise", { status: 409 });
    throw error;
  }
  return new Response("thanks");
}

async function isSigned(body, hex) {
  const secret = new TextEncoder().encode(process.env.PROVIDER_KEY);
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  const signature = Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));
  return crypto.subtle.verify("HMAC", key, signature, body);
}

import { createJoinSet } from "obelisk:workflow@1.0.0";
import { verdictSubmit } from "shop:orders-obelisk-ext/payment";
import { request } from "shop:orders/payment";
import { release, reserve } from "shop:orders/stock";

export default function place(order, cents) {
  reserve(order);
  try {
    return `paid, with ${pay(order, cents)}`;
  } catch (error) {
    release(order);
    throw error;
  }
}

function pay(order, cents) {
  // The stub comes first, since the provider may call back before it has answered our request.
  const payment = createJoinSet({ name: "payment" });
  verdictSubmit(payment);
  const deadline = payment.submitDelay({ minutes: 15 });
  request(order, cents);

  const receipt = payment.joinNext();
  if (payment.lastId === deadline) throw "the provider never called back";
  return receipt;
}

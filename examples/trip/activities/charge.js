export default function charge(amount, limit) {
  if (amount > limit) throw "permanent_declined";
  console.log(`Charged ${amount}.`);
}

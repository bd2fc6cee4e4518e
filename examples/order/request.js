// It may run twice, so the provider gets the order's number to tell a repeat by.
export default async function request(order, cents) {
  const response = await fetch(`${process.env.PROVIDER_URL}/charges`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ order, cents }),
  });
  if (!response.ok) throw `the provider answered ${response.status}`;
}

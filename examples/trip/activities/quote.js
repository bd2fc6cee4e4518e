// Stands in for an airline's price service, which takes a moment to answer.
const BASE_FARES = { Albatross: 180, Kestrel: 95, Puffin: 140 };

export default async function quote(airline, city) {
  const price = BASE_FARES[airline] + 5 * city.length;
  await new Promise((resolve) => setTimeout(resolve, 2 * price));
  return { airline, price };
}

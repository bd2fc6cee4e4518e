const HEIGHTS = new Map([
  ["the lighthouse", 46],
  ["the water tower", 31],
]);

export default function lookUp(term) {
  return `${term} is ${HEIGHTS.get(term) ?? "an unknown number of"} metres tall`;
}

import { increment } from "bench:scaling/work";

export default function chain(steps) {
  let total = 0;
  for (let step = 0; step < steps; step++) total = increment(total);
  return total;
}

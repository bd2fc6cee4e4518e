import { increment } from "bench:peers/steps";

export default function sequence(start, steps) {
  let n = start;
  for (let i = 0; i < steps; i++) n = increment(n);
  return n;
}

import { incrementSubmit } from "bench:scaling-obelisk-ext/work";
import { createJoinSet } from "obelisk:workflow@1.0.0";

export default function fanOut(children) {
  const set = createJoinSet();
  for (let child = 0; child < children; child++) incrementSubmit(set, 0);
  let total = 0;
  for (let child = 0; child < children; child++) total += set.joinNext();
  return total;
}

import { nest } from "test:cli/flows";
import { fail } from "test:cli/values";

export default function descend(depth, text) {
  console.log(text, depth);
  if (depth > 0) return nest(depth - 1, text) + 1;
  obelisk.sleep({ milliseconds: 5 });
  try {
    fail(text);
  } catch {
    return 0;
  }
}

import { incrementGet, incrementSubmit } from "bench:peers-obelisk-ext/steps";
import { createJoinSet } from "obelisk:workflow@1.0.0";

export default function parallel(start, steps) {
  const set = createJoinSet();
  const ids = Array.from({ length: steps }, (_, i) => incrementSubmit(set, start + i));
  for (let i = 0; i < steps; i++) set.joinNext();
  return ids.map((id) => incrementGet(id));
}

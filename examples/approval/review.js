import { createJoinSet } from "obelisk:workflow@1.0.0";
import { decideSubmit } from "office:expenses-obelisk-ext/manager";
import { notify } from "office:expenses/manager";

export default function review(what, deadlineSeconds) {
  const race = createJoinSet({ name: "decision" });
  notify(what, decideSubmit(race, what));
  const deadline = race.submitDelay({ seconds: deadlineSeconds });

  // Whichever loses the race is cancelled when the workflow ends, so a late answer is refused.
  const decision = race.joinNext();
  if (race.lastId === deadline) return `${what}: nobody decided in time`;
  return `${what}: ${decision.approved ? "approved" : "rejected"} (${decision.comment ?? "no comment"})`;
}

import { publishSubmit } from "lab:agent-obelisk-ext/progress";
import { publishStub } from "lab:agent-obelisk-stub/progress";
import { think } from "lab:agent/model";
import { lookUp } from "lab:agent/tools";
import { createJoinSet } from "obelisk:workflow@1.0.0";

const TURNS = 10;

// Each answer of the model is in the history, so a restart pays for none of them again.
export default function solve(question) {
  const progress = createJoinSet({ name: "progress" });
  const transcript = [question];
  for (let turn = 0; turn < TURNS; turn++) {
    const move = think(transcript);
    if ("answer" in move) return move.answer;
    report(progress, `looking up ${move.look_up}`);
    transcript.push(lookUp(move.look_up));
  }
  throw `no answer after ${TURNS} turns`;
}

// A stub that the workflow answers itself is an event that observers can read while it runs.
function report(progress, text) {
  publishStub(publishSubmit(progress), { ok: text });
  progress.joinNext();
}

import { ask } from "test:cli/people";
import { echo } from "test:cli/values";

export default function approve(question) {
  echo("before");
  console.log("asking");
  return echo(ask(question).note);
}

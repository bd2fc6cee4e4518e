// Bars as a tree: grouped by join set, and with a sentence on what holds it up.
import { counted, dayAndTime, duration, shortName } from "./words.js";

export const isOver = (bar) => bar.end_us !== undefined;
export const nameOf = (bar) => (bar.kind === "delay" ? "delay" : shortName(bar.ffqn));

export function membership(id) {
  const dot = id.lastIndexOf(".");
  if (dot < 0) return undefined;
  const parentId = `E_${id.slice(id.indexOf("_") + 1, dot)}`;
  return { parentId, joinSet: id.slice(dot + 1, id.lastIndexOf("_")) };
}

/** Gives each parent its `joinSets`, in the order of its history. The first bar is the top. */
export function linkUp(bars) {
  const byId = new Map(bars.map((bar) => [bar.id, bar]));
  for (const bar of bars.slice(1).sort((a, b) => a.version - b.version)) {
    const { parentId, joinSet } = membership(bar.id);
    const parent = byId.get(parentId);
    if (parent === undefined) continue;
    parent.joinSets ??= new Map();
    if (!parent.joinSets.has(joinSet)) parent.joinSets.set(joinSet, []);
    parent.joinSets.get(joinSet).push(bar);
  }
  return byId;
}

/** A direct call or a sleep has a one-off set, which needs no heading. */
export function rowsOf(bar, folded, depth = 0, rows = []) {
  rows.push({ key: bar.id, bar, depth });
  for (const [joinSet, members] of bar.joinSets ?? []) {
    const [key, hasHeading] = [`${bar.id} ${joinSet}`, !joinSet.startsWith("o:")];
    if (hasHeading) rows.push({ key, joinSet, members, depth: depth + 1 });
    if (folded.has(key)) continue;
    for (const member of members) rowsOf(member, folded, depth + (hasHeading ? 2 : 1), rows);
  }
  return rows;
}

const ENDINGS = {
  ok: "Finished",
  err: "Ended with an error",
  cancelled: "Cancelled",
  timed_out: "Timed out",
};
const endingOf = ({ outcome }) => ENDINGS[outcome] ?? `Failed (${outcome.replaceAll("_", " ")})`;

function waitOf(bar) {
  const [name, due] = [nameOf(bar), bar.due_us && dayAndTime(bar.due_us / 1000)];
  if (bar.state === "paused") return `someone to unpause ${name}`;
  if (bar.state === "cancelling") return `${name} to finish cancelling`;
  if (bar.kind === "delay") return `a delay that ends at ${due}`;
  if (bar.kind === "stub") return `someone to answer ${name}`;
  if (bar.state === "locked") return `${name}, which is running`;
  if (bar.state === "pending") return `a worker to take ${name}`;
  if (bar.state === "scheduled" && !bar.last_failure) return `${name} to start at ${due}`;
  if (bar.state === "scheduled")
    return `${name} to retry at ${due}, after: ${bar.last_failure.split("\n")[0]}`;
  const open = bar.joinSets?.get(bar.blocked_on)?.filter((member) => !isOver(member)) ?? [];
  if (open.length === 0) return `${name} to go on`;
  if (open.length === 1) return waitOf(open[0]);
  if (open.length === 2) return `${waitOf(open[0])}, or for ${waitOf(open[1])}`;
  return `${waitOf(open[0])}, and ${counted(open.length - 1, "other")} in ${bar.blocked_on}`;
}

export function sentenceOn(top) {
  if (isOver(top)) return `${endingOf(top)} after ${duration((top.end_us - top.start_us) / 1000)}.`;
  return top.state === "locked" ? "Running." : `Waiting for ${waitOf(top)}.`;
}

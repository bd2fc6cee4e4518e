// States, times and names, as people read them.
import { h } from "./dom.js";

export const STATES = {
  pending: "Pending",
  locked: "Running",
  blocked: "Waiting",
  scheduled: "Scheduled",
  paused: "Paused",
  cancelling: "Cancelling",
  finished_ok: "Ok",
  finished_error: "Error",
  finished_execution_failure: "Failed",
};
const DELAY_STATES = { waiting: "Waiting", expired: "Expired", cancelled: "Cancelled" };

export const stateName = (state) => STATES[state] ?? DELAY_STATES[state];
export const badge = (state) => h("span", { class: `badge ${state}` }, stateName(state));

export function stateOf({ pending_state: { status, result_kind, scheduled_at } }) {
  if (status === "pending_at") return Date.parse(scheduled_at) > Date.now() ? "scheduled" : "pending";
  if (status === "blocked_by_join_set") return "blocked";
  if (status !== "finished") return status;
  if (result_kind === "ok") return "finished_ok";
  return result_kind.err === "error" ? "finished_error" : "finished_execution_failure";
}

export const shortName = (ffqn) => ffqn.slice(ffqn.indexOf("/") + 1);
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
  hourCycle: "h23",
});

export const dayAndTime = (when) => DAY_AND_TIME.format(new Date(when));
export const time = (when) => h("time", { title: dayAndTime(when) }, TIME.format(new Date(when)));

export function duration(ms) {
  if (ms < 999.5) return `${ms < 10 ? Math.max(ms, 0).toFixed(1) : Math.round(ms)} ms`;
  const seconds = ms / 1000;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} m ${Math.floor(seconds % 60)} s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} m`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor((seconds % 86400) / 3600)} h`;
}

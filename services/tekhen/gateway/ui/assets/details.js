// The selected step: its actions, its values, the line that made it, its history, logs and requests.
import { get, pathOf, requestText, send } from "./api.js";
import { attempt, clipped, code, fill, h, json, link, table } from "./dom.js";
import { answerForm } from "./stubs.js";
import { isOver, membership, nameOf } from "./tree.js";
import { badge, dayAndTime, duration, time } from "./words.js";

const NEWEST = { direction: "older", length: 200, including_cursor: true };
const DETAIL_CHARS = 400;

const section = (title, ...content) => h("section", h("h3", title), content);
const newestEvents = async (id) => (await get(`${pathOf(id)}/events`, NEWEST)).events;
const onlyNewest = (items, noun) =>
  items.length === NEWEST.length &&
  h("p", { class: "facts" }, `These are the newest ${items.length} ${noun}.`);

function partsOf(event) {
  if (typeof event === "string") return [event, undefined];
  const [[name, content]] = Object.entries(event);
  if (name !== "history_event") return [name, content];
  const { type, ...fields } = content.event;
  return [type, fields];
}

async function values(bar) {
  if (bar.kind === "delay") return section("Ends", h("p", dayAndTime(bar.due_us / 1000)));
  const { events } = await get(`${pathOf(bar.id)}/events`, { including_cursor: true, length: 1 });
  const { params, deployment_id, metadata } = events[0].event.created;
  const { execution_failed: _repeated, ...result } = isOver(bar) ? await get(pathOf(bar.id)) : {};
  const failure = result.execution_failure;
  const failureText = failure && [failure.kind, failure.reason, failure.detail].filter(Boolean).join("\n");
  return [
    section("Parameters", json(params)),
    Object.keys(metadata).length > 0 && section("Metadata", json(metadata)),
    isOver(bar) && section("Result", failure ? h("pre", { class: "bad" }, failureText) : json(result)),
    !isOver(bar) && bar.last_failure && section("Last failure", h("pre", { class: "bad" }, bar.last_failure)),
    section("Deployment", link("deployments", deployment_id)),
  ];
}

async function historyOf(bar) {
  const events = await newestEvents(bar.id);
  const rows = events.map(({ version, created_at, event }) => {
    const [name, content] = partsOf(event);
    const text = content && h("code", clipped(JSON.stringify(content), DETAIL_CHARS));
    return [version, time(created_at), h("b", name), text];
  });
  return [onlyNewest(events, "events"), table(["Version", "Time", "Event", "Content"], rows)];
}

async function logs(bar) {
  const lines = await get(`${pathOf(bar.id)}/logs`, { ...NEWEST, show_derived: true, show_streams: true });
  const output = (payload) =>
    new TextDecoder().decode(Uint8Array.from(atob(payload), (c) => c.charCodeAt(0)));
  const rows = lines
    .toReversed()
    .map((line) => [
      time(line.created_at),
      line.level ?? line.stream_type,
      line.execution_id.slice(bar.id.length + 1),
      h("code", line.message ?? output(line.payload)),
    ]);
  return [
    onlyNewest(lines, "lines"),
    table(["Time", "Level", "Child", "Message"], rows, "Nothing was logged."),
  ];
}

async function requests(bar) {
  const traces = (await newestEvents(bar.id)).flatMap(
    ({ event }) => partsOf(event)[1]?.http_client_traces ?? [],
  );
  const rows = traces.map(({ req, resp }) => [
    time(req.sent_at),
    h("code", `${req.method} ${req.uri}`),
    resp ? (resp.status.Ok ?? resp.status.Err) : "no answer",
    resp && duration(Date.parse(resp.finished_at) - Date.parse(req.sent_at)),
  ]);
  return table(
    ["Time", "Request", "Status", "Took"],
    rows,
    "No finished attempt of this step made a request.",
  );
}

async function source(bar) {
  const { parentId } = membership(bar.id);
  const found = await get("/ui/api/source", { id: parentId, version: bar.version });
  return section(`Made at ${found.file}:${found.line}`, code(found.lines, found.first_line, found.line));
}

const TABS = { Values: values, History: historyOf, Logs: logs, HTTP: requests };
// So that keys held down do not start a replay for every row that they pass.
const SOURCE_AFTER_MS = 150;

export class Details {
  #heading = h("div", { class: "heading" });
  #outcome = h("div");
  #tabs = h("div", { class: "tabs", role: "tablist" });
  #content = h("div", { role: "tabpanel" });
  #source = h("div");
  #answer = h("div");
  #tab = "Values";
  #bar;
  #visit;
  #topId;

  element = h("section", { class: "card details" }, [
    [this.#heading, this.#outcome, this.#answer],
    h("div", { class: "columns" }, h("div", this.#tabs, this.#content), this.#source),
  ]);

  constructor(visit, topId) {
    this.#visit = visit;
    this.#topId = topId;
  }

  show(bar) {
    const isNew = bar.id !== this.#bar?.id;
    this.#bar = bar;
    if (isNew || isOver(bar)) fill(this.#answer);
    if (isNew) {
      for (const part of [this.#outcome, this.#content, this.#source]) fill(part);
      if (bar.kind === "delay") this.#tab = "Values";
      if (bar.kind === "stub" && !isOver(bar)) this.#put(this.#answer, () => this.#answerForm(bar));
      const showSource = () => this.#bar.id === bar.id && this.#put(this.#source, source);
      if (membership(bar.id)) setTimeout(showSource, SOURCE_AFTER_MS);
    }
    const hasOwnPage = bar.id !== this.#topId && bar.kind !== "delay";
    const id = hasOwnPage ? link("executions", bar.id) : h("span", { class: "id" }, bar.id);
    fill(this.#heading, h("h2", nameOf(bar)), badge(bar.state), id, h("span", this.#actions(bar)));
    this.#showTab();
  }

  async #answerForm(bar) {
    return section("Answer", await answerForm(await get(`${pathOf(bar.id)}/status`), this.#visit));
  }

  #showTab() {
    const tab = (name) => {
      const onclick = () => {
        this.#tab = name;
        this.#showTab();
      };
      return h(
        "button",
        { role: "tab", "aria-selected": `${name === this.#tab}`, "data-key": name, onclick },
        name,
      );
    };
    fill(this.#tabs, this.#bar.kind !== "delay" && Object.keys(TABS).map(tab));
    this.#put(this.#content, TABS[this.#tab]);
  }

  /** Drops an answer that comes after the selection has moved on. */
  async #put(place, read) {
    const [bar, tab] = [this.#bar, this.#tab];
    const content = await read(bar).catch((error) => h("p", { class: "bad" }, error.message));
    if (bar.id === this.#bar.id && (place !== this.#content || tab === this.#tab)) fill(place, content);
  }

  #actions(bar) {
    const path = pathOf(bar.id);
    const button = (name, action, question) => {
      const onclick = async ({ target }) => {
        if (question && !confirm(question)) return;
        await attempt(target, this.#outcome, action);
        this.#visit.refreshNow();
      };
      return h("button", { onclick, class: question && "danger", "data-key": name }, name);
    };
    const put = (verb) => async () => void (await send("PUT", `${path}/${verb}`));
    const replay = async () =>
      h("pre", await requestText("PUT", `${path}/replay`, {}, undefined, "text/plain"));
    const isOpen = !isOver(bar) && bar.state !== "cancelling";
    const mayPause = isOpen && bar.kind !== "stub";
    const mayCancel = isOpen && (bar.kind !== "workflow" || bar.ffqn.endsWith("-cancellable"));
    return [
      bar.kind === "workflow" && button("Replay", replay),
      mayPause &&
        (bar.state === "paused" ? button("Unpause", put("unpause")) : button("Pause", put("pause"))),
      mayCancel && button("Cancel", put("cancel"), `Cancel ${nameOf(bar)}? This cannot be undone.`),
    ];
  }
}

// The stubs that wait for an answer, each with a form built from its type.
import { get, pathOf, send } from "./api.js";
import { addressOf, attempt, fill, h, json } from "./dom.js";
import { fieldFor } from "./fields.js";
import { membership } from "./tree.js";
import { dayAndTime, shortName } from "./words.js";

const PAGE_LENGTH = 25;
const UNANSWERED = ["pending", "scheduled", "paused"];

const functionsByDeployment = new Map();

export async function answerForm({ execution_id, ffqn, deployment_id }, visit) {
  if (!functionsByDeployment.has(deployment_id)) {
    functionsByDeployment.set(deployment_id, await get("/ui/api/functions", { deployment_id }));
  }
  const { returns } = functionsByDeployment.get(deployment_id).find((each) => each.ffqn === ffqn);
  const [field, outcome] = [fieldFor(returns, "answer"), h("div")];
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, async () => {
      await send("PUT", `${pathOf(execution_id)}/stub`, field.read());
      visit.refreshNow();
      return h("p", "Answered.");
    });
  };
  const button = h("button", { class: "primary" }, "Send answer");
  return h("form", { onsubmit }, field.element, button, outcome);
}

async function card(stub, params, visit) {
  const id = stub.execution_id;
  const href = addressOf("executions", membership(id)?.parentId ?? id, { step: id });
  const about = h(
    "div",
    h("h2", shortName(stub.ffqn)),
    h("p", { class: "facts" }, h("a", { href, class: "id" }, id), `Since ${dayAndTime(stub.created_at)}`),
    params.length > 0 && [h("h3", "Parameters"), json(params)],
  );
  return h("section", { class: "card columns" }, about, await answerForm(stub, visit));
}

export function stubsPage(visit, query) {
  const [list, cards] = [h("div"), new Map()];
  const [facts, pager] = [h("p", { class: "facts" }), h("div", { class: "pager" })];
  const empty = h("p", { class: "card empty", hidden: true }, "No stub waits for an answer.");
  const { cursor, function: ffqn_prefix } = Object.fromEntries(query);
  const scope = { component_type: "activity_stub", show_derived: true, ffqn_prefix };
  const page = { cursor, direction: "newer", length: PAGE_LENGTH, state: UNANSWERED };
  const pageLink = (text, from) =>
    h(
      "a",
      { href: addressOf("stubs", null, { function: ffqn_prefix, cursor: from }), "data-key": text },
      text,
    );

  // Cards come and go one by one, so that a half-filled form stays as it is.
  visit.keepFresh(async () => {
    const [counts, stubs] = await Promise.all([
      get("/v1/execution-counts", scope),
      get("/v1/executions", { ...scope, ...page }),
    ]);
    const waiting = stubs.reverse().map((stub) => stub.execution_id);
    for (const [id, element] of cards) if (!waiting.includes(id) && cards.delete(id)) element.remove();
    const fresh = stubs.filter(({ execution_id }) => !cards.has(execution_id));
    const read = ({ execution_id }) =>
      get(`${pathOf(execution_id)}/events`, { including_cursor: true, length: 1 });
    for (const [index, { events }] of (await Promise.all(fresh.map(read))).entries()) {
      const element = await card(fresh[index], events[0].event.created.params, visit);
      cards.set(fresh[index].execution_id, list.appendChild(element));
    }
    const count = UNANSWERED.reduce((sum, state) => sum + counts[state], 0);
    empty.hidden = stubs.length > 0;
    fill(facts, count > 0 && `${count.toLocaleString()} unanswered, longest waiting first`);
    const mayHaveMore = stubs.length === PAGE_LENGTH && count > PAGE_LENGTH;
    fill(pager, cursor && pageLink("Oldest"), mayHaveMore && pageLink("Newer", stubs.at(-1).created_at));
  });
  const input = h("input", { value: ffqn_prefix, class: "wide", placeholder: "Any" });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = addressOf("stubs", null, { function: input.value.trim() });
  };
  const label = h("label", { class: "field" }, "Function", input);
  const filter = h("form", { class: "filters", onsubmit }, label, h("button", "Filter"), facts);
  return h("div", h("h1", "Pending stubs"), filter, empty, list, pager);
}

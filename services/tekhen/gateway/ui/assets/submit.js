// Starting an execution, with a form built from the function's parameters.
import { get, pathOf, send } from "./api.js";
import { addressOf, attempt, fill, h } from "./dom.js";
import { sequence } from "./fields.js";

function form(functions, wanted, poller) {
  const [place, outcome, paused] = [h("div"), h("div"), h("input", { type: "checkbox" })];
  const button = h("button", { class: "primary" }, "Submit");
  let fields;
  // The same content keeps its id, so that sending again after a lost answer starts nothing twice.
  const ids = new Map();
  const onchange = () => {
    const { params } = functions[select.selectedIndex];
    fields = sequence(
      params.map(({ name }) => name),
      params.map(({ type }) => type),
    );
    place.replaceChildren(fields.element);
  };
  const options = functions.map(({ ffqn }) => h("option", { selected: ffqn === wanted }, ffqn));
  const select = h("select", { onchange, "aria-label": "Function" }, options);
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, async () => {
      const body = { ffqn: select.value, params: fields.read(), paused: paused.checked };
      const content = JSON.stringify(body);
      if (!ids.has(content)) ids.set(content, await get("/v1/execution-id"));
      await send("PUT", pathOf(ids.get(content)), body);
      if (!poller.isOver) location.hash = addressOf("executions", ids.get(content));
    });
  };
  onchange();
  const choice = h("div", { class: "field" }, "Function", select);
  const option = h("p", h("label", paused, " Start paused"));
  return h("form", { onsubmit }, choice, place, option, button, outcome);
}

export function submitPage(poller, query) {
  const card = h("div", { class: "card narrow" });
  poller.load(async () => {
    const functions = (await get("/ui/api/functions")).filter(({ kind }) => kind !== "stub");
    functions.sort((a, b) => (b.kind === "workflow") - (a.kind === "workflow"));
    const nothing = h("p", { class: "empty" }, "The active deployment has nothing to submit.");
    fill(card, functions.length ? form(functions, query.get("function"), poller) : nothing);
  });
  return h("div", h("h1", "Submit"), card);
}

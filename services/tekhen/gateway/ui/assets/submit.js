// Starting an execution, with a form built from the function's parameters.
import { get, pathOf, send } from "./api.js";
import { addressOf, attempt, fill, h } from "./dom.js";
import { sequence } from "./fields.js";

function form(functions, wanted) {
  const [place, outcome, paused] = [h("div"), h("div"), h("input", { type: "checkbox" })];
  const button = h("button", { class: "primary" }, "Submit");
  let fields;
  // The id is kept until the form changes, so that sending again after a lost answer starts nothing twice.
  let id;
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
      const sentId = (id ??= await get("/v1/execution-id"));
      await send("PUT", pathOf(sentId), { ffqn: select.value, params: fields.read(), paused: paused.checked });
      location.hash = addressOf("executions", sentId);
    });
  };
  onchange();
  const choice = h("div", { class: "field" }, "Function", select);
  const option = h("p", h("label", paused, " Start paused"));
  const oninput = () => (id = undefined);
  return h("form", { onsubmit, oninput }, choice, place, option, button, outcome);
}

export function submitPage(visit, query) {
  const card = h("div", { class: "card narrow" });
  visit.load(async () => {
    const functions = (await get("/ui/api/functions")).filter(({ kind }) => kind !== "stub");
    functions.sort((a, b) => (b.kind === "workflow") - (a.kind === "workflow"));
    const nothing = h("p", { class: "empty" }, "The active deployment has nothing to submit.");
    fill(card, functions.length ? form(functions, query.get("function")) : nothing);
  });
  return h("div", h("h1", "Submit"), card);
}

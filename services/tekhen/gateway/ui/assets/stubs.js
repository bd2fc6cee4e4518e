// The stubs that wait for an answer, each with a form built from its type.
import { get, pathOf, send } from "./api.js";
import { addressOf, attempt, h, json } from "./dom.js";
import { fieldFor } from "./fields.js";
import { membership } from "./tree.js";
import { dayAndTime, shortName } from "./words.js";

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

async function card(stub, visit) {
  const id = stub.execution_id;
  const { events } = await get(`${pathOf(id)}/events`, { including_cursor: true, length: 1 });
  const href = addressOf("executions", membership(id)?.parentId ?? id, { step: id });
  const about = h(
    "div",
    h("h2", shortName(stub.ffqn)),
    h("p", { class: "facts" }, h("a", { href, class: "id" }, id), `Since ${dayAndTime(stub.created_at)}`),
    h("h3", "Parameters"),
    json(events[0].event.created.params),
  );
  return h("section", { class: "card columns" }, about, await answerForm(stub, visit));
}

export function stubsPage(visit) {
  const [list, cards] = [h("div"), new Map()];
  const empty = h("p", { class: "card empty", hidden: true }, "No stub waits for an answer.");
  // Cards come and go one by one, so that a half-filled form stays as it is.
  visit.keepFresh(async () => {
    const stubs = await get("/ui/api/stubs");
    const waiting = new Set(stubs.map((stub) => stub.execution_id));
    for (const [id, element] of cards) if (!waiting.has(id) && cards.delete(id)) element.remove();
    empty.hidden = stubs.length > 0;
    for (const stub of stubs.filter(({ execution_id }) => !cards.has(execution_id))) {
      cards.set(stub.execution_id, list.appendChild(await card(stub, visit)));
    }
  });
  const note = h("p", { class: "facts" }, "The 50 that have waited longest.");
  return h("div", h("h1", "Pending stubs"), note, empty, list);
}

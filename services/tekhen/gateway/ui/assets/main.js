// Signing in, and showing the page that the address names.
import { token } from "./api.js";
import { clusterPage } from "./cluster.js";
import { deploymentPage, deploymentsPage } from "./deployments.js";
import { h } from "./dom.js";
import { executionPage } from "./execution.js";
import { executionsPage } from "./executions.js";
import { Visit } from "./visit.js";
import { stubsPage } from "./stubs.js";
import { submitPage } from "./submit.js";

// Each section's list, and its page for one item.
const SECTIONS = new Map([
  ["executions", [executionsPage, executionPage]],
  ["stubs", [stubsPage]],
  ["deployments", [deploymentsPage, deploymentPage]],
  ["cluster", [clusterPage]],
  ["submit", [submitPage]],
]);

const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");
let visit;

function signInPage() {
  visit.end();
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    show();
  };
  main.replaceChildren(
    h(
      "form",
      { class: "card narrow", onsubmit },
      h("h1", "Sign in"),
      h("p", "Open the link that the server printed when it started, or give an API token."),
      token.get() && h("p", { class: "bad" }, "The server does not accept this browser's token."),
      h("label", { class: "field" }, "API token", input),
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  input.focus();
}

function show() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/executions");
  }
  visit?.end();
  visit = new Visit(signInPage);
  signOut.hidden = !token.get();
  const address = new URL(location.hash.slice(1) || "/executions", location.origin);
  const [, section, id] = address.pathname.split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const page = SECTIONS.get(section)?.[id ? 1 : 0] ?? (() => h("h1", "No such page"));
  main.replaceChildren(page(visit, address.searchParams, id && decodeURIComponent(id)));
  document.title = `${main.querySelector("h1").textContent} · Tekhen`;
}

signOut.onclick = () => {
  token.forget();
  show();
};
addEventListener("hashchange", show);
show();

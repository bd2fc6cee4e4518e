// One execution: what it waits for, its timeline, and the details of the selected step.
import { requestText } from "./api.js";
import { Details } from "./details.js";
import { addressOf, fill, h, link } from "./dom.js";
import { Timeline } from "./timeline.js";
import { isOver, linkUp, membership, sentenceOn } from "./tree.js";
import { badge, dayAndTime, shortName, time } from "./words.js";

const FEED_LENGTH = 100;

// The server cuts a long value, which is then no longer JSON.
function progressText(progress) {
  try {
    return progress.startsWith('"') ? JSON.parse(progress) : progress;
  } catch {
    return `${progress}…`;
  }
}

function feedOf(bars) {
  const reports = bars.filter((bar) => bar.progress).sort((a, b) => b.start_us - a.start_us);
  const item = (bar) => h("li", time(bar.start_us / 1000), " ", progressText(bar.progress));
  const items = reports.slice(0, FEED_LENGTH).map(item);
  return (
    items.length > 0 &&
    h("section", { class: "card" }, h("h2", "Progress"), h("ul", { class: "feed" }, items))
  );
}

export function executionPage(visit, query, id) {
  const [title, facts, feed] = [h("h1", id), h("p", { class: "facts" }), h("div")];
  const sentence = h("p", { class: "sentence", role: "status" });
  const body = h("div", { hidden: true });
  const details = new Details(visit, id);
  let selectedId = query.get("step") ?? id;
  const timeline = new Timeline(selectedId, (bar) => {
    selectedId = bar.id;
    history.replaceState(null, "", addressOf("executions", id, { step: bar.id === id ? "" : bar.id }));
    details.show(bar);
  });
  body.append(sentence, timeline.element, feed, details.element);

  visit.keepFresh(async () => {
    // It holds no value that must stay exact, and a distant time must stay a number.
    const { bars, now_us, is_whole } = JSON.parse(await requestText("GET", "/ui/api/timeline", { id }));
    const [top, byId, member] = [bars[0], linkUp(bars), membership(id)];
    body.hidden = false;
    fill(title, shortName(top.ffqn), " ", badge(top.state));
    fill(
      facts,
      h("span", { class: "id" }, id),
      h("span", top.ffqn),
      h("span", `Created ${dayAndTime(top.start_us / 1000)}`),
      member && link("executions", member.parentId, "Parent"),
      !is_whole && h("span", { class: "bad" }, `Only ${bars.length.toLocaleString()} steps are shown.`),
    );
    fill(sentence, sentenceOn(top));
    fill(feed, feedOf(bars));
    timeline.show(top, now_us);
    details.show(byId.get(selectedId) ?? top);
    return isOver(top);
  });
  return h("div", title, facts, body);
}

// The bars on one time axis. Only the rows in view exist as elements, however many there are.
import { fill, h } from "./dom.js";
import { isOver, nameOf, rowsOf } from "./tree.js";
import { duration, stateName } from "./words.js";

const ROW_PX = 26;
const ROWS_IN_VIEW = 16;
const TICKS = [0, 0.25, 0.5, 0.75];
const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, Home: -Infinity, End: Infinity };

export class Timeline {
  #axis = h("div", { class: "track" });
  #canvas = h("div", { class: "canvas" });
  #view = h("div", { class: "view", role: "tree", tabindex: 0, "aria-label": "Timeline" }, this.#canvas);
  #folded = new Set();
  #rows = [];
  #top;
  #endUs;
  #currentKey;
  #onSelect;

  element = h(
    "div",
    { class: "card timeline" },
    h("div", { class: "row axis" }, h("div"), this.#axis),
    this.#view,
  );

  constructor(currentKey, onSelect) {
    this.#currentKey = currentKey;
    this.#onSelect = onSelect;
    this.#view.style.maxHeight = `${ROWS_IN_VIEW * ROW_PX}px`;
    this.#view.onscroll = () => this.#draw();
    this.#view.onkeydown = (event) => this.#press(event);
    this.#view.onpointerdown = (event) => {
      const index = event.target.closest(".row")?.dataset.index;
      if (index !== undefined) this.#choose(this.#rows[index], true);
    };
  }

  show(top, nowUs) {
    this.#top = top;
    this.#endUs = Math.max(top.end_us ?? nowUs, top.start_us + 1);
    const tick = (share) =>
      h(
        "span",
        { style: { left: `${share * 100}%` } },
        share ? this.#length(top.start_us, null, share) : "0",
      );
    fill(this.#axis, TICKS.map(tick));
    this.#arrange();
  }

  #arrange() {
    this.#rows = rowsOf(this.#top, this.#folded);
    this.#canvas.style.height = `${this.#rows.length * ROW_PX}px`;
    this.#draw();
  }

  #press(event) {
    const index = this.#rows.findIndex(({ key }) => key === this.#currentKey);
    if (event.key in MOVES) {
      const next = Math.max(0, Math.min(index + MOVES[event.key], this.#rows.length - 1));
      const least = (next + 1 - ROWS_IN_VIEW) * ROW_PX;
      this.#view.scrollTop = Math.max(least, Math.min(this.#view.scrollTop, next * ROW_PX));
      this.#choose(this.#rows[next], false);
    } else if ((event.key === "Enter" || event.key === " ") && index >= 0) {
      this.#choose(this.#rows[index], true);
    } else return;
    event.preventDefault();
  }

  #choose({ key, bar }, mayFold) {
    this.#currentKey = key;
    if (bar) this.#onSelect(bar);
    else if (mayFold && !this.#folded.delete(key)) this.#folded.add(key);
    this.#arrange();
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#view.scrollTop / ROW_PX) - ROWS_IN_VIEW);
    const shown = this.#rows.slice(first, first + 3 * ROWS_IN_VIEW);
    fill(
      this.#canvas,
      shown.map((row, offset) => this.#row(row, first + offset)),
    );
    this.#view.setAttribute("aria-activedescendant", "current-row");
  }

  #row(row, index) {
    const isCurrent = row.key === this.#currentKey;
    const [label, track] = row.bar ? this.#member(row.bar) : this.#heading(row);
    const attributes = {
      class: row.bar ? "row" : "row heading",
      id: isCurrent && "current-row",
      role: "treeitem",
      "aria-level": row.depth + 1,
      "aria-selected": `${isCurrent}`,
      "aria-expanded": !row.bar && `${!this.#folded.has(row.key)}`,
      "data-index": index,
      style: { top: `${index * ROW_PX}px` },
    };
    const indent = { paddingLeft: `${10 + Math.min(row.depth, 10) * 14}px` };
    const parts = [h("div", { class: "label", style: indent }, label), h("div", { class: "track" }, track)];
    return h("div", attributes, parts);
  }

  #heading({ key, joinSet, members }) {
    const done = `${members.filter(isOver).length.toLocaleString()} of ${members.length.toLocaleString()} done`;
    const name = joinSet.startsWith("n:") ? joinSet.slice(2) : `join set ${joinSet.slice(2)}`;
    return [[h("span", `${this.#folded.has(key) ? "▸" : "▾"} ${name}`), h("small", done)], []];
  }

  #member(bar) {
    const stretches = bar.stretches ?? [];
    const tries = stretches.filter(([kind]) => kind !== "back-off").length;
    const state = bar.state === "finished_ok" ? "" : `${stateName(bar.state)} · `;
    const facts = `${state}${tries > 1 ? `${tries} tries · ` : ""}${this.#length(bar.start_us, bar.end_us)}`;
    const number = Number(bar.id.slice(bar.id.lastIndexOf("_") + 1));
    const name = [nameOf(bar), number > 1 && bar !== this.#top && h("small", ` #${number}`)];
    const label = [h("span", { class: `dot ${bar.state}`, title: bar.id }, name), h("small", facts)];
    const whole = this.#span(
      `${bar.state} ${stretches.length ? "queued" : bar.kind}`,
      bar.start_us,
      bar.end_us,
    );
    const part = ([kind, startUs, endUs]) =>
      this.#span(endUs === null ? "locked" : kind, startUs, endUs, kind);
    return [label, [whole, stretches.map(part)]];
  }

  #length(startUs, endUs, share = 1) {
    return duration((share * ((endUs ?? this.#endUs) - startUs)) / 1000);
  }

  #span(classes, startUs, endUs, title) {
    const origin = this.#top.start_us;
    const percent = (us) => Math.max(0, Math.min(100, (100 * (us - origin)) / (this.#endUs - origin)));
    const [left, right] = [percent(startUs), percent(endUs ?? this.#endUs)];
    const style = { left: `${left}%`, width: `${right - left}%` };
    return h("i", {
      class: `bar ${classes}`,
      style,
      title: title && `${title}, ${this.#length(startUs, endUs)}`,
    });
  }
}

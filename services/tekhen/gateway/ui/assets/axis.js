// The span of time in view: its ticks, where an instant lies in it, and zooming by a drag.
import { fill, h } from "./dom.js";
import { tickLabel } from "./words.js";

const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const DAYS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
const STEPS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat(SECONDS.map((seconds) => seconds * 1000))
  .concat(DAYS.map((days) => days * 86_400_000));
const TICK_PX = 110;
const LEAST_SPAN_US = 2000;
const LEAST_DRAG_PX = 6;
const MARGIN = 0.04;

export class Axis {
  element = h("div", { class: "track", title: "Drag to zoom" });
  #whole = [0, 1];
  #zoomed;
  #onZoom;

  constructor(onZoom) {
    this.#onZoom = onZoom;
    this.element.onpointerdown = (event) => this.#drag(event);
  }

  get isZoomed() {
    return this.#zoomed !== undefined;
  }

  get endUs() {
    return this.#whole[1];
  }

  cover(startUs, endUs) {
    this.#whole = [startUs, Math.max(endUs, startUs + 1)];
  }

  /** Without arguments, shows the whole again. */
  zoom(startUs, endUs) {
    const margin = Math.max((endUs - startUs) * MARGIN, (LEAST_SPAN_US - (endUs - startUs)) / 2);
    this.#zoomed = startUs && [Math.max(this.#whole[0], startUs - margin), endUs + margin];
    this.#onZoom();
  }

  percent(us) {
    const [from, to] = this.#zoomed ?? this.#whole;
    return (100 * (us - from)) / (to - from);
  }

  /** Returns the lines that carry the ticks down behind the bars. */
  draw() {
    const [origin] = this.#whole;
    const [from, to] = (this.#zoomed ?? this.#whole).map((us) => (us - origin) / 1000);
    const leastMs = ((to - from) * TICK_PX) / (this.element.clientWidth || 800);
    const step = STEPS_MS.find((ms) => ms >= leastMs) ?? leastMs;
    const ticks = [];
    for (let ms = Math.ceil(from / step) * step; ms < to; ms += step) {
      const hasRoom = to - ms > leastMs / 2;
      ticks.push([hasRoom ? tickLabel(ms) : "", { left: `${this.percent(origin + ms * 1000)}%` }]);
    }
    fill(
      this.element,
      ticks.map(([label, style]) => h("span", { style }, label)),
    );
    return ticks.map(([, style]) => h("i", { style }));
  }

  #drag({ pointerId, clientX: startX }) {
    const { element } = this;
    const [box, [from, to]] = [element.getBoundingClientRect(), this.#zoomed ?? this.#whole];
    const shares = (x) =>
      [Math.min(startX, x), Math.max(startX, x)].map((each) =>
        Math.max(0, Math.min(1, (each - box.left) / box.width)),
      );
    element.setPointerCapture(pointerId);
    element.onpointermove = ({ clientX }) => {
      const [left, right] = shares(clientX).map((share) => `${share * 100}%`);
      element.style.background = `linear-gradient(90deg, #0000 ${left}, var(--tint) 0 ${right}, #0000 0)`;
    };
    element.onlostpointercapture = ({ clientX }) => {
      element.onpointermove = null;
      element.style.background = "";
      if (Math.abs(clientX - startX) < LEAST_DRAG_PX) return;
      this.zoom(...shares(clientX).map((share) => from + share * (to - from)));
    };
  }
}

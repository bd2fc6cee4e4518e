// One stay on a page: what it keeps fresh, and how it tells of trouble.
import { printable } from "./dom.js";

const REFRESH_MS = 1000;
// A slow answer earns the server a pause this many times as long.
const REST_FACTOR = 4;
const LONGEST_REST_MS = 3000;

const trouble = document.querySelector("#trouble");

export class Visit {
  #isOver = false;
  #onSignedOut;
  #wakers = new Set();

  constructor(onSignedOut) {
    this.#onSignedOut = onSignedOut;
    trouble.hidden = true;
  }

  get isOver() {
    return this.#isOver;
  }

  end() {
    this.#isOver = true;
  }

  /** Repeats `refresh` until it returns true, or the visit ends. */
  async keepFresh(refresh) {
    let hasFailed = false;
    for (let isFirst = true; !this.#isOver; isFirst = false) {
      const began = performance.now();
      try {
        if (isFirst || !document.hidden) {
          const isFinal = await refresh();
          if (hasFailed && !this.#isOver) trouble.hidden = true;
          hasFailed = false;
          if (isFinal === true) return;
        }
      } catch (error) {
        hasFailed = true;
        this.#report(error);
      }
      const earnedMs = REST_FACTOR * (performance.now() - began);
      await this.#rest(Math.max(REFRESH_MS, Math.min(earnedMs, LONGEST_REST_MS)));
    }
  }

  /** Tries until it succeeds. */
  load(read) {
    this.keepFresh(async () => {
      await read();
      return true;
    });
  }

  refreshNow() {
    for (const wake of this.#wakers) wake();
  }

  async #rest(ms) {
    const { promise, resolve } = Promise.withResolvers();
    this.#wakers.add(resolve);
    setTimeout(resolve, ms);
    await promise;
    this.#wakers.delete(resolve);
  }

  #report(error) {
    if (this.#isOver) return;
    if (error.status === 401) return this.#onSignedOut();
    if (error.status === undefined) console.error(error);
    trouble.textContent = printable(error.message);
    trouble.hidden = false;
  }
}

(library) => {
  const { idl, timers, Event, EventTarget } = library;
  const { INTERNAL } = idl;

  const abortError = () => new library.DOMException("This operation was aborted", "AbortError");
  const timeoutError = () =>
    new library.DOMException("The operation was aborted due to timeout", "TimeoutError");

  let signals;

  class AbortSignal extends EventTarget {
    #reason;
    #watchers = new Set(); // the APIs' own, which no listener can hold up
    #sources = [this];
    #dependents = new Set();
    #onabort = null;
    #callOnabort = (event) => this.#onabort.call(this, event);

    constructor(token) {
      idl.requireInternal(token);
      super();
    }

    static abort(reason = abortError()) {
      const signal = new AbortSignal(INTERNAL);
      signal.#reason = reason;
      return signal;
    }

    static timeout(milliseconds) {
      const delayMs = Math.trunc(+milliseconds);
      if (!(delayMs >= 0 && delayMs < Infinity))
        throw new TypeError("A timeout must be a non-negative number");
      const signal = new AbortSignal(INTERNAL);
      timers.setBackgroundTimeout(() => signal.#abort(timeoutError()), delayMs);
      return signal;
    }

    static any(iterable) {
      const given = [...iterable];
      if (!given.every((each) => each instanceof AbortSignal)) throw new TypeError("any takes AbortSignals");
      const signal = new AbortSignal(INTERNAL);
      signal.#reason = given.find((each) => each.aborted)?.#reason;
      signal.#sources = signal.aborted ? [] : [...new Set(given.flatMap((each) => each.#sources))];
      for (const source of signal.#sources) source.#dependents.add(signal);
      return signal;
    }

    get aborted() {
      return this.#reason !== undefined;
    }

    get reason() {
      return this.#reason;
    }

    get onabort() {
      return this.#onabort;
    }

    set onabort(handler) {
      this.#onabort = typeof handler === "function" ? handler : null;
      if (this.#onabort) this.addEventListener("abort", this.#callOnabort);
      else this.removeEventListener("abort", this.#callOnabort);
    }

    throwIfAborted() {
      if (this.aborted) throw this.#reason;
    }

    #abort(reason) {
      if (this.aborted) return;
      const affected = [this, ...this.#dependents].filter((signal) => !signal.aborted);
      for (const signal of affected) signal.#reason = reason;
      for (const signal of affected) {
        for (const watcher of signal.#watchers) watcher();
        signal.dispatchEvent(new Event("abort"));
      }
    }

    static {
      signals = {
        abort: (signal, reason) => signal.#abort(reason),
        /** Returns a function that ends the watch. */
        watch(signal, watcher) {
          signal.#watchers.add(watcher);
          return () => signal.#watchers.delete(watcher);
        },
      };
    }
  }

  class AbortController {
    #signal = new AbortSignal(INTERNAL);

    get signal() {
      return this.#signal;
    }

    abort(reason = abortError()) {
      signals.abort(this.#signal, reason);
    }
  }

  idl.brand(AbortController, AbortSignal);
  return { AbortController, AbortSignal, signals };
};

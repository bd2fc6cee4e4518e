// Events without a tree of targets, so there is no capturing or bubbling.
(library) => {
  const { idl, onUncaught } = library;

  let dispatch;

  class Event {
    #state;

    constructor(type, init = undefined) {
      idl.need(arguments, 1, "Event");
      const cancelable = Boolean(idl.dictionary(init, "The options").cancelable);
      this.#state = {
        type: `${type}`,
        cancelable,
        defaultPrevented: false,
        target: null,
        currentTarget: null,
      };
    }

    preventDefault() {
      this.#state.defaultPrevented = this.#state.cancelable;
    }

    stopPropagation() {}

    stopImmediatePropagation() {
      this.#state.isStopped = true;
    }

    static {
      for (const name of ["type", "cancelable", "defaultPrevented", "target", "currentTarget"]) {
        const get = function () {
          return this.#state[name];
        };
        Object.defineProperty(this.prototype, name, { get, configurable: true });
      }
      dispatch = (event, target, listeners) => {
        const state = Object.assign(event.#state, { target, currentTarget: target, isStopped: false });
        for (const [callback, entry] of [...listeners]) {
          if (state.isStopped || listeners.get(callback) !== entry) continue;
          if (entry.once) listeners.delete(callback);
          try {
            if (typeof callback === "function") callback.call(target, event);
            else callback.handleEvent(event);
          } catch (thrown) {
            onUncaught(thrown);
          }
        }
        state.currentTarget = null;
        return !state.defaultPrevented;
      };
    }
  }

  class EventTarget {
    #listeners = new Map(); // by type, then by callback

    addEventListener(type, callback, options = undefined) {
      const { once, signal } = idl.isObject(options) ? options : {};
      const listeners = this.#of(type);
      if (!callback || signal?.aborted || listeners.has(callback)) return;
      listeners.set(callback, { once });
      if (signal) library.signals.watch(signal, () => listeners.delete(callback));
    }

    removeEventListener(type, callback) {
      this.#of(type).delete(callback);
    }

    dispatchEvent(event) {
      if (!(event instanceof Event)) throw new TypeError("Only an Event can be dispatched");
      return dispatch(event, this, this.#of(event.type));
    }

    #of(type) {
      if (!this.#listeners.has(`${type}`)) this.#listeners.set(`${type}`, new Map());
      return this.#listeners.get(`${type}`);
    }
  }

  idl.brand(Event, EventTarget);
  return { Event, EventTarget };
};

({ Call, callHost }) => {
  const LONGEST_DELAY_MS = 2 ** 31 - 1;
  const { apply } = Reflect;
  const now = () => +callHost(Call.NOW);
  const isBefore = (a, b) => a.dueMs < b.dueMs || (a.dueMs === b.dueMs && a.order < b.order);

  // A binary heap with the earliest timer first.
  class Queue {
    #timers = [];

    add(timer) {
      const timers = this.#timers;
      let at = timers.length;
      for (; at > 0 && isBefore(timer, timers[(at - 1) >> 1]); at = (at - 1) >> 1) {
        timers[at] = timers[(at - 1) >> 1];
      }
      timers[at] = timer;
    }

    take() {
      const timers = this.#timers;
      const first = timers[0];
      const last = timers.pop();
      if (timers.length === 0) return first;
      let at = 0;
      for (let child = 1; child < timers.length; child = 2 * at + 1) {
        if (child + 1 < timers.length && isBefore(timers[child + 1], timers[child])) child++;
        if (!isBefore(timers[child], last)) break;
        timers[at] = timers[child];
        at = child;
      }
      timers[at] = last;
      return first;
    }
  }

  function requireFunction(callback) {
    if (typeof callback !== "function") throw new TypeError("The callback must be a function");
  }

  // `onUncaught` gets what a callback throws.
  function createTimers(onUncaught) {
    const queue = new Queue();
    const active = new Map();
    let lastId = 0;
    let lastOrder = 0;

    function schedule(timer) {
      timer.dueMs = now() + timer.delayMs;
      timer.order = ++lastOrder;
      queue.add(timer);
    }

    function set(callback, delay, values, repeats) {
      requireFunction(callback);
      const delayMs = Math.min(Math.max(Number(delay) || 0, 0), LONGEST_DELAY_MS);
      const timer = { id: ++lastId, callback, values, delayMs, repeats, dueMs: 0, order: 0 };
      schedule(timer);
      active.set(timer.id, timer);
      return timer.id;
    }

    function clear(id) {
      const timer = active.get(id);
      if (timer) timer.callback = timer.values = undefined;
      active.delete(id);
    }

    function invoke(callback, values) {
      try {
        apply(callback, undefined, values);
      } catch (thrown) {
        onUncaught(thrown);
      }
    }

    async function invokeLater(callback) {
      await undefined;
      invoke(callback, []);
    }

    // Waits for the earliest timer and runs it. Returns false if there is none.
    function runNext() {
      if (active.size === 0) return false;
      let timer = queue.take();
      while (!timer.callback) timer = queue.take();
      for (let left; (left = timer.dueMs - now()) > 0; ) callHost(Call.WAIT, `${left}`);
      if (!timer.repeats) active.delete(timer.id);
      invoke(timer.callback, timer.values);
      if (active.has(timer.id)) schedule(timer);
      return true;
    }

    const globals = {
      setTimeout: (callback, delay, ...values) => set(callback, delay, values, false),
      setInterval: (callback, delay, ...values) => set(callback, delay, values, true),
      clearTimeout: clear,
      clearInterval: clear,
      queueMicrotask(callback) {
        requireFunction(callback);
        invokeLater(callback);
      },
    };
    return { globals, runNext };
  }

  return { createTimers };
};

// A run's responses. Each is known by its index in the log, and only recent ones are held in memory.
(parts) => {
  "use strict";
  const { PrivateMap } = parts.builtins;

  const GENERATION_CHARS = 2 << 20;
  // Neighbours are often wanted next, so a few come along with a response that is read again.
  const REREAD_BYTES = 32 << 10;

  class Responses {
    #host;
    #count; // that the server has announced
    #queued = 0; // how many of them have been sorted into queues
    #queues = new PrivateMap(); // join set id → linked list of its unconsumed indexes, never empty

    // Index → response. When the newer generation is full, the older is dropped.
    #newer = new PrivateMap();
    #older = new PrivateMap();
    #newerChars = 0;

    constructor(count, host) {
      this.#count = count;
      this.#host = host;
    }

    /** `chunk` starts with the first response that is new. */
    announce(count, chunk) {
      if (this.#queued === this.#count) this.#enqueue(chunk);
      this.#count = count;
    }

    has(joinSet) {
      while (!this.#queues.has(joinSet)) {
        if (this.#queued === this.#count) return false;
        this.#enqueue(this.#host.responses(this.#queued));
      }
      return true;
    }

    /** Consumes the oldest response of a set that has one, and returns its index. */
    take(joinSet) {
      const queue = this.#queues.get(joinSet);
      const { index, next } = queue.first;
      if (next === undefined) this.#queues.delete(joinSet);
      else queue.first = next;
      return index;
    }

    read(index) {
      const held = this.#newer.get(index) ?? this.#older.get(index);
      if (held !== undefined) return held;
      const chunk = this.#host.responses(index, REREAD_BYTES);
      this.#hold(index, chunk);
      return chunk.records[0];
    }

    /** For one that will not be read again. */
    release(index) {
      if (!this.#newer.delete(index)) this.#older.delete(index);
    }

    #enqueue(chunk) {
      const { records } = chunk;
      this.#hold(this.#queued, chunk);
      for (let i = 0; i < records.length; i++) {
        const link = { index: this.#queued++, next: undefined };
        const queue = this.#queues.get(records[i].join_set);
        if (queue === undefined) this.#queues.set(records[i].join_set, { first: link, last: link });
        else queue.last = queue.last.next = link;
      }
    }

    #hold(first, { records, chars }) {
      if (this.#newerChars >= GENERATION_CHARS) {
        this.#older = this.#newer;
        this.#newer = new PrivateMap();
        this.#newerChars = 0;
      }
      this.#newerChars += chars;
      for (let i = 0; i < records.length; i++) this.#newer.set(first + i, records[i]);
    }
  }

  return { Responses };
}

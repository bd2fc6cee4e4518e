// What requests and responses share. A body is a whole Uint8Array that nobody changes, or null.
(library) => {
  const { idl, isLoaded, parse } = library;
  const contentOfStream = new WeakMap();

  class Content {
    isUsed = false;
    isLocked = false;
    stream;

    constructor(bytes) {
      this.bytes = bytes;
    }

    requireUnused() {
      if (this.isUsed || this.isLocked) throw new TypeError("The body has already been read");
    }

    take() {
      this.requireUnused();
      this.isUsed = true;
      return this.bytes;
    }
  }

  // As much of a ReadableStream as it takes to read a body, pass it on or drop it. It has one chunk.
  function streamOf(content) {
    const stream = {
      get locked() {
        return content.isLocked;
      },
      async cancel() {
        stream.getReader().cancel();
        content.isLocked = false;
      },
      getReader() {
        if (content.isLocked) throw new TypeError("The body is locked to a reader");
        content.isLocked = true;
        return {
          async read() {
            const done = content.isUsed || content.bytes.length === 0;
            content.isUsed = true;
            return { value: done ? undefined : content.bytes.slice(), done };
          },
          cancel: async () => void (content.isUsed = true),
          releaseLock: () => void (content.isLocked = false),
        };
      },
      async *[Symbol.asyncIterator]() {
        const reader = stream.getReader();
        const { value, done } = await reader.read();
        reader.releaseLock();
        if (!done) yield value;
      },
    };
    contentOfStream.set(stream, content);
    return stream;
  }

  /** Gives the bytes of what a user passed as a body, and the content type that it implies. */
  function extract(source) {
    if (idl.isBufferSource(source)) return [idl.bytesOf(source).slice()];
    if (contentOfStream.has(source)) return [contentOfStream.get(source).take()];
    if (isLoaded("Blob") && source instanceof library.Blob)
      return [library.blobs.bytesOf(source), source.type];
    if (isLoaded("FormData") && source instanceof library.FormData) return library.forms.serialise(source);
    const isForm = isLoaded("URLSearchParams") && source instanceof library.URLSearchParams;
    const type = isForm ? "application/x-www-form-urlencoded" : "text/plain";
    return [idl.encode(`${source}`), `${type};charset=UTF-8`];
  }

  let bodies;

  class Body {
    #content = null;

    get body() {
      return this.#content && (this.#content.stream ??= streamOf(this.#content));
    }

    get bodyUsed() {
      return this.#content?.isUsed ?? false;
    }

    async text() {
      return idl.decode(this.#take());
    }

    async json() {
      return parse(idl.decode(this.#take()));
    }

    async bytes() {
      return this.#take().slice();
    }

    async arrayBuffer() {
      return this.#take().slice().buffer;
    }

    async blob() {
      return new library.Blob([this.#take()], { type: this.headers.get("content-type") ?? "" });
    }

    async formData() {
      return library.forms.parse(this.#take(), this.headers.get("content-type"));
    }

    #take() {
      return this.#content?.take() ?? new Uint8Array();
    }

    static {
      bodies = {
        has: (owner) => owner.#content !== null,
        take: (owner) => owner.#take(),
        /** The bytes for a clone, or null. */
        share(owner) {
          owner.#content?.requireUnused();
          return owner.#content?.bytes ?? null;
        },
        set(owner, bytes) {
          owner.#content = bytes && new Content(bytes);
        },
        fill(owner, source, headers) {
          const [bytes, type] = extract(source);
          if (type && !headers.has("content-type")) headers.set("content-type", type);
          bodies.set(owner, bytes);
        },
      };
    }
  }

  return { Body, bodies };
};

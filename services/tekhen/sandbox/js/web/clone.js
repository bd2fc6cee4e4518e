(library) => {
  const { idl, isLoaded } = library;
  const ERRORS = { __proto__: null, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };
  const BOXES = [Boolean, Number, String, BigInt];
  const OPAQUE = [Promise, WeakMap, WeakSet, Symbol, Iterator];
  const OPAQUE_WEB = ["URL", "URLSearchParams", "Headers", "Request", "Response", "FormData", "AbortSignal"];

  const refusal = (what) => new library.DOMException(`${what} could not be cloned`, "DataCloneError");
  const define = (object, key, value, enumerable) =>
    Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true });
  const isWeb = (value, name) => isLoaded(name) && value instanceof library[name];

  // Containers are made empty and filled later, so that depth takes no stack.
  class Cloning {
    #clones = new Map();
    #unfilled = [];

    run(root) {
      const clone = this.#clone(root);
      while (this.#unfilled.length > 0) this.#unfilled.pop()();
      return clone;
    }

    #clone(value) {
      if (typeof value === "symbol" || typeof value === "function") throw refusal(`A ${typeof value}`);
      if (!idl.isObject(value)) return value;
      if (!this.#clones.has(value)) this.#clones.set(value, this.#create(value));
      return this.#clones.get(value);
    }

    #later(clone, fill) {
      this.#unfilled.push(() => fill(clone));
      return clone;
    }

    #create(value) {
      if (Array.isArray(value)) return this.#withProperties(value, new Array(value.length));
      if (value instanceof Date) return new Date(value.getTime());
      if (value instanceof RegExp) return new RegExp(value.source, value.flags);
      if (value instanceof Map) {
        return this.#later(new Map(), (map) =>
          value.forEach((v, k) => map.set(this.#clone(k), this.#clone(v))),
        );
      }
      if (value instanceof Set) {
        return this.#later(new Set(), (set) => value.forEach((item) => set.add(this.#clone(item))));
      }
      if (value instanceof ArrayBuffer) return this.#buffer(value);
      if (ArrayBuffer.isView(value)) {
        const View = globalThis[value[Symbol.toStringTag]];
        return new View(this.#clone(value.buffer), value.byteOffset, value.length ?? value.byteLength);
      }
      if (isWeb(value, "DOMException")) return new library.DOMException(value.message, value.name);
      if (isWeb(value, "Blob") || isWeb(value, "CryptoKey")) return value; // they are immutable
      if (Error.isError(value)) return this.#error(value);
      if (BOXES.some((Box) => value instanceof Box)) return Object(value.valueOf());
      if (OPAQUE.some((Kind) => value instanceof Kind) || OPAQUE_WEB.some((name) => isWeb(value, name))) {
        throw refusal(Object.prototype.toString.call(value));
      }
      return this.#withProperties(value, {});
    }

    #withProperties(value, empty) {
      return this.#later(empty, (clone) => {
        for (const key of Object.keys(value)) define(clone, key, this.#clone(value[key]), true);
      });
    }

    #buffer(buffer) {
      if (buffer.detached) throw refusal("A detached ArrayBuffer");
      const options = buffer.resizable ? { maxByteLength: buffer.maxByteLength } : undefined;
      const clone = new ArrayBuffer(buffer.byteLength, options);
      new Uint8Array(clone).set(new Uint8Array(buffer));
      return clone;
    }

    #error(error) {
      const clone = new (ERRORS[error.name] ?? Error)(
        Object.hasOwn(error, "message") ? error.message : undefined,
      );
      define(clone, "stack", error.stack, false);
      if (!Object.hasOwn(error, "cause")) return clone;
      return this.#later(clone, () => define(clone, "cause", this.#clone(error.cause), false));
    }
  }

  function structuredClone(value, options = undefined) {
    idl.need(arguments, 1, "structuredClone");
    const transferred = [...(idl.dictionary(options, "The options").transfer ?? [])];
    if (!transferred.every((item) => item instanceof ArrayBuffer && !item.detached)) {
      throw refusal("An item of the transfer list");
    }
    const clone = new Cloning().run(value);
    for (const buffer of transferred) buffer.transfer(0);
    return clone;
  }

  return { structuredClone };
};

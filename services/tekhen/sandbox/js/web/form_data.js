(library) => {
  const { Call, exchange, idl, isLoaded } = library;
  const { need, usvString } = idl;

  const withCrlf = (text) => text.replace(/\r\n?|\n/g, "\r\n");
  const quoted = (text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;

  function readValue(value, filename) {
    if (!(isLoaded("Blob") && value instanceof library.Blob)) return usvString(value);
    if (value instanceof library.File && filename === undefined) return value;
    return new library.File([value], filename ?? "blob", { type: value.type });
  }

  function parsePairs(bytes, contentType) {
    const essence = contentType?.split(";", 1)[0].trim().toLowerCase();
    if (essence === undefined || essence === "application/x-www-form-urlencoded") {
      return library.queries.parsePairs(idl.decodeKeepingBom(bytes));
    }
    if (essence !== "multipart/form-data") throw new TypeError(`A body of type ${essence} is not a form`);
    const parts = library.parse(exchange(Call.MULTIPART, contentType, bytes).text);
    if (parts === null) throw new TypeError("The body is not valid multipart/form-data");
    return parts.map(({ name, filename, type, start, end }) => {
      const content = bytes.subarray(start, end);
      return [
        name,
        filename === null ? idl.decodeKeepingBom(content) : new library.File([content], filename, { type }),
      ];
    });
  }

  function serialisePairs(pairs) {
    const boundary = `tekhen-${library.crypto.randomUUID()}`;
    const chunks = pairs.flatMap(([name, value]) => {
      const head = `--${boundary}\r\nContent-Disposition: form-data; name=${quoted(withCrlf(name))}`;
      if (typeof value === "string") return [idl.encode(`${head}\r\n\r\n${withCrlf(value)}\r\n`)];
      const type = value.type || "application/octet-stream";
      const fileHead = `${head}; filename=${quoted(value.name)}\r\nContent-Type: ${type}\r\n\r\n`;
      return [idl.encode(fileHead), library.blobs.bytesOf(value), idl.encode("\r\n")];
    });
    chunks.push(idl.encode(`--${boundary}--\r\n`));
    return [idl.concatenate(chunks), `multipart/form-data; boundary=${boundary}`];
  }

  let forms;

  class FormData {
    #pairs = [];

    append(name, value, filename = undefined) {
      need(arguments, 2, "append");
      this.#pairs.push([usvString(name), readValue(value, filename)]);
    }

    set(name, value, filename = undefined) {
      need(arguments, 2, "set");
      this.#pairs = idl.withOnly(this.#pairs, usvString(name), readValue(value, filename));
    }

    delete(name) {
      const key = usvString(name);
      this.#pairs = this.#pairs.filter((pair) => pair[0] !== key);
    }

    get(name) {
      return this.#valuesOf(name)[0] ?? null;
    }

    getAll(name) {
      return this.#valuesOf(name);
    }

    has(name) {
      return this.#valuesOf(name).length > 0;
    }

    #valuesOf(name) {
      const key = usvString(name);
      return this.#pairs.filter((pair) => pair[0] === key).map((pair) => pair[1]);
    }

    static {
      idl.makeIterable(this, (form) => form.#pairs);
      forms = {
        serialise: (form) => serialisePairs(form.#pairs),
        /** The fields are properties too. They may hide any method but `get`, which can read them all. */
        parse(bytes, contentType) {
          const form = new FormData();
          form.#pairs = parsePairs(bytes, contentType);
          for (const [name, value] of form.#pairs) {
            if (name === "get") continue;
            Object.defineProperty(form, name, {
              value,
              enumerable: true,
              writable: true,
              configurable: true,
            });
          }
          return form;
        },
      };
    }
  }

  idl.brand(FormData);
  return { FormData, forms };
};

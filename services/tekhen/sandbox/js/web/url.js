// The host does the parsing, with the library that also judges outbound requests.
(library) => {
  const { Call, callHost, parse, tuple, idl } = library;
  const { usvString } = idl;
  const SETTABLE = "protocol username password host hostname port pathname search hash".split(" ");

  const parseUrl = (text, base) =>
    parse(callHost(Call.PARSE_URL, tuple(usvString(text), base === undefined ? null : usvString(base))));

  function parseOrThrow(text, base) {
    const parts = parseUrl(text, base);
    if (parts) return parts;
    throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: `${text}` });
  }

  class URL {
    #parts;
    #searchParams;
    #isQueryStale = false; // `searchParams` has changed; writing the query at each change would be quadratic

    constructor(url, base = undefined) {
      idl.need(arguments, 1, "URL");
      this.#parts = parseOrThrow(url, base);
    }

    static canParse(url, base = undefined) {
      idl.need(arguments, 1, "canParse");
      return parseUrl(url, base) !== null;
    }

    static parse(url, base = undefined) {
      idl.need(arguments, 1, "parse");
      const parts = parseUrl(url, base);
      return parts && new URL(parts.href);
    }

    get href() {
      return this.#current().href;
    }

    set href(value) {
      this.#parts = parseOrThrow(value);
      this.#isQueryStale = false;
      this.#refillSearchParams();
    }

    get origin() {
      return this.#parts.origin;
    }

    get searchParams() {
      const onChange = () => (this.#isQueryStale = true);
      return (this.#searchParams ??= library.queries.linked(this.#parts.search, onChange));
    }

    toString() {
      return this.#current().href;
    }

    toJSON() {
      return this.#current().href;
    }

    #current() {
      if (this.#isQueryStale) this.#set(this.#parts, "search", this.#searchParams.toString());
      this.#isQueryStale = false;
      return this.#parts;
    }

    #set(parts, name, value) {
      this.#parts = parse(callHost(Call.SET_URL, tuple(parts.href, name, value))) ?? parts;
    }

    #refillSearchParams() {
      if (this.#searchParams) library.queries.refill(this.#searchParams, this.#parts.search);
    }

    static {
      for (const name of SETTABLE) {
        Object.defineProperty(this.prototype, name, {
          get() {
            return this.#current()[name];
          },
          set(value) {
            const text = usvString(value);
            this.#set(this.#current(), name, text);
            if (name === "search") this.#refillSearchParams();
          },
          configurable: true,
        });
      }
    }
  }

  idl.brand(URL);
  return { URL };
};

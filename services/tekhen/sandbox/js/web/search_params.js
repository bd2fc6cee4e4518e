({ idl }) => {
  const { need, usvString } = idl;

  const percentEncoded = (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
  const escape = (text) =>
    encodeURIComponent(text)
      .replace(/[!'()~]/g, percentEncoded)
      .replaceAll("%20", "+");

  function unescape(text) {
    const spaced = text.replaceAll("+", " ");
    try {
      return decodeURIComponent(spaced);
    } catch {
      // A stray "%" stays, and bytes that are not UTF-8 become U+FFFD.
      const decodeRun = (run) => idl.decodeKeepingBom(Uint8Array.fromHex(run.replaceAll("%", "")));
      return spaced.replace(/(?:%[0-9a-f]{2})+/gi, decodeRun);
    }
  }

  function parsePairs(text) {
    const pairs = [];
    for (const field of text.split("&")) {
      if (field === "") continue;
      const equals = field.includes("=") ? field.indexOf("=") : field.length;
      pairs.push([unescape(field.slice(0, equals)), unescape(field.slice(equals + 1))]);
    }
    return pairs;
  }

  const parseQuery = (text) => parsePairs(text[0] === "?" ? text.slice(1) : text);

  function matcher(name, value) {
    const wantedName = usvString(name);
    const wantedValue = value === undefined ? undefined : usvString(value);
    return (pair) => pair[0] === wantedName && (wantedValue === undefined || pair[1] === wantedValue);
  }

  let queries;

  class URLSearchParams {
    #pairs;
    #onChange;

    constructor(init = "") {
      this.#pairs = idl.isObject(init) ? idl.pairsOf(init, usvString) : parseQuery(usvString(init));
    }

    get size() {
      return this.#pairs.length;
    }

    append(name, value) {
      need(arguments, 2, "append");
      this.#pairs.push([usvString(name), usvString(value)]);
      this.#onChange?.();
    }

    delete(name, value = undefined) {
      need(arguments, 1, "delete");
      const matches = matcher(name, value);
      this.#pairs = this.#pairs.filter((pair) => !matches(pair));
      this.#onChange?.();
    }

    get(name) {
      need(arguments, 1, "get");
      return this.#pairs.find(matcher(name))?.[1] ?? null;
    }

    getAll(name) {
      need(arguments, 1, "getAll");
      return this.#pairs.filter(matcher(name)).map((pair) => pair[1]);
    }

    has(name, value = undefined) {
      need(arguments, 1, "has");
      return this.#pairs.some(matcher(name, value));
    }

    set(name, value) {
      need(arguments, 2, "set");
      this.#pairs = idl.withOnly(this.#pairs, usvString(name), usvString(value));
      this.#onChange?.();
    }

    sort() {
      this.#pairs.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      this.#onChange?.();
    }

    toString() {
      return this.#pairs.map(([name, value]) => `${escape(name)}=${escape(value)}`).join("&");
    }

    static {
      idl.makeIterable(this, (params) => params.#pairs);
      queries = {
        parsePairs,
        linked(search, onChange) {
          const params = new URLSearchParams(search);
          params.#onChange = onChange;
          return params;
        },
        refill(params, search) {
          params.#pairs = parseQuery(search);
        },
      };
    }
  }

  idl.brand(URLSearchParams);
  return { URLSearchParams, queries };
};

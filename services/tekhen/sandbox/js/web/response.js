(library) => {
  const { idl, Body, bodies, Headers, headerLists, stringify } = library;

  const BODILESS_STATUSES = [101, 103, 204, 205, 304];
  const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
  const REASON_PHRASE = /^[\t\x20-\x7e\x80-\xff]*$/;

  const unsignedShort = (value) => +value & 0xffff;
  const exactly = (_key, value) => (typeof value === "bigint" ? JSON.rawJSON(`${value}`) : value);

  // Unlike the standard's, this takes BigInts, which is how large integers arrive from workflows.
  function serialise(value) {
    try {
      return stringify(value);
    } catch {
      return stringify(value, exactly);
    }
  }

  let responses;

  class Response extends Body {
    #state;

    constructor(body = null, init = undefined) {
      super();
      const { headers, status = 200, statusText = "" } = idl.dictionary(init, "A response's options");
      const state = { type: "default", url: "", status: unsignedShort(status) };
      state.statusText = idl.byteString(statusText);
      const pairs = idl.isObject(headers) ? idl.pairsOf(headers, idl.byteString) : headers;
      if (state.status < 200 || state.status > 599) throw new RangeError("status must be from 200 to 599");
      if (!REASON_PHRASE.test(state.statusText)) throw new TypeError("statusText holds a control character");
      state.headers = new Headers(pairs);
      this.#state = state;
      if (body !== null) this.#fill(body);
    }

    static json(value, init = undefined) {
      const text = serialise(value);
      if (text === undefined) throw new TypeError("The value cannot be written as JSON");
      const response = new Response(null, init);
      if (!response.headers.has("content-type")) response.headers.set("content-type", "application/json");
      response.#fill(text);
      return response;
    }

    static redirect(url, status = 302) {
      idl.need(arguments, 1, "redirect");
      const headers = headerLists.from([["location", new library.URL(url).href]], true);
      if (!REDIRECT_STATUSES.includes(unsignedShort(status))) {
        throw new RangeError(`The status of a redirect must be one of ${REDIRECT_STATUSES.join(", ")}`);
      }
      return Response.#from({ status: unsignedShort(status), headers }, null);
    }

    static error() {
      return Response.#from({ type: "error", status: 0, headers: headerLists.from([], true) }, null);
    }

    get type() {
      return this.#state.type;
    }

    get url() {
      return this.#state.url;
    }

    get redirected() {
      return false;
    }

    get status() {
      return this.#state.status;
    }

    get ok() {
      return this.#state.status >= 200 && this.#state.status <= 299;
    }

    get statusText() {
      return this.#state.statusText;
    }

    get headers() {
      return this.#state.headers;
    }

    clone() {
      return Response.#from({ ...this.#state, headers: headerLists.copy(this.headers) }, bodies.share(this));
    }

    #fill(body) {
      const { status, headers } = this.#state;
      if (BODILESS_STATUSES.includes(status)) throw new TypeError(`A ${status} response cannot have a body`);
      bodies.fill(this, body, headers);
    }

    static #from(state, bytes) {
      const response = new Response();
      Object.assign(response.#state, state);
      bodies.set(response, bytes);
      return response;
    }

    static {
      responses = {
        isRedirect: (status) => REDIRECT_STATUSES.includes(status),
        received(method, { status, statusText, headers, url }, bytes) {
          const state = { type: "basic", status, statusText, url, headers: headerLists.from(headers, true) };
          return Response.#from(
            state,
            method === "HEAD" || BODILESS_STATUSES.includes(status) ? null : bytes,
          );
        },
        /** Reads what a webhook's handler returned. */
        toSend(value) {
          if (!idl.isObject(value) || !(#state in value)) {
            throw new TypeError(
              `The handler must return a Response, not ${value === null ? null : typeof value}`,
            );
          }
          const { type, status, statusText, headers } = value.#state;
          if (type === "error") throw new TypeError("The handler returned Response.error()");
          return { status, statusText, headers: headerLists.toLines(headers), bytes: bodies.take(value) };
        },
      };
    }
  }

  idl.brand(Response);
  return { Response, responses };
};

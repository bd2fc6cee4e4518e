({ Call, exchange, idl }) => {
  const LABELS = ["unicode-1-1-utf-8", "unicode11utf8", "unicode20utf8", "utf-8", "utf8", "x-unicode20utf8"];

  const isContinuation = (byte) => (byte & 0xc0) === 0x80;

  class TextEncoder {
    get encoding() {
      return "utf-8";
    }

    encode(input = "") {
      return idl.encode(`${input}`);
    }

    encodeInto(source, destination) {
      if (!(destination instanceof Uint8Array)) throw new TypeError("The destination must be a Uint8Array");
      // No more characters than that can fit, and one more keeps a surrogate pair whole.
      const bytes = idl.encode(`${source}`.slice(0, destination.length + 1));
      let written = Math.min(bytes.length, destination.length);
      while (isContinuation(bytes[written])) written--;
      let read = 0;
      for (let i = 0; i < written; i++) if (!isContinuation(bytes[i])) read += bytes[i] >= 0xf0 ? 2 : 1;
      destination.set(bytes.subarray(0, written));
      return { read, written };
    }
  }

  class TextDecoder {
    #fatal;
    #ignoreBOM;
    #unfinished = new Uint8Array();
    #hasBegun = false;

    constructor(label = "utf-8", options = undefined) {
      const name = `${label}`.replace(/^[\t\n\f\r ]+|[\t\n\f\r ]+$/g, "").toLowerCase();
      if (!LABELS.includes(name)) throw new RangeError(`TextDecoder reads only UTF-8, not "${label}"`);
      const { fatal, ignoreBOM } = idl.dictionary(options, "The options");
      this.#fatal = Boolean(fatal);
      this.#ignoreBOM = Boolean(ignoreBOM);
    }

    get encoding() {
      return "utf-8";
    }

    get fatal() {
      return this.#fatal;
    }

    get ignoreBOM() {
      return this.#ignoreBOM;
    }

    decode(input = new Uint8Array(), options = undefined) {
      const { stream } = idl.dictionary(options, "The options");
      const chunk = idl.bytesOf(input, "The input");
      const data = this.#unfinished.length > 0 ? idl.concatenate([this.#unfinished, chunk]) : chunk;
      const answer = exchange(Call.DECODE, `${this.#fatal ? "fatal" : ""} ${stream ? "stream" : ""}`, data);
      const text = answer.text.slice(1);
      const keepsBom = this.#ignoreBOM || this.#hasBegun;
      this.#unfinished = answer.bytes;
      this.#hasBegun = Boolean(stream) && (this.#hasBegun || text !== "");
      if (answer.text[0] === "!") throw new TypeError("The data is not valid UTF-8");
      return keepsBom ? text : idl.withoutBom(text);
    }
  }

  idl.brand(TextEncoder, TextDecoder);
  return { TextEncoder, TextDecoder };
};

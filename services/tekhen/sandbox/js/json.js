// JSON in which 64-bit integers stay exact, and text that is safe to store.
() => {
  const { parse, stringify, rawJSON } = JSON;
  const { isInteger, isSafeInteger } = Number;
  const toBigInt = BigInt;
  const uncurry = (method) => Function.prototype.call.bind(method);
  const exec = uncurry(RegExp.prototype.exec);
  const slice = uncurry(String.prototype.slice);
  const toWellFormed = uncurry(String.prototype.toWellFormed);

  // 2^53 has 16 digits. Text without such a run needs no replacer or reviver, which are slow.
  const LONG_INTEGER = /(?:^|[\s:,[])-?\d{16}/;
  const INTEGER = /^-?\d+$/;
  const isUnsafe = (value) => isInteger(value) && !isSafeInteger(value);

  function writeExactly(_key, value) {
    if (typeof value === "bigint") return rawJSON(`${value}`);
    return isUnsafe(value) && exec(INTEGER, `${value}`) ? rawJSON(`${value}.0`) : value;
  }

  function readExactly(_key, value, { source }) {
    const mayBeRounded = typeof value === "number" && !isSafeInteger(value);
    return mayBeRounded && exec(INTEGER, source) ? toBigInt(source) : value;
  }

  function toJson(value) {
    try {
      const text = stringify(value);
      if (text === undefined || !exec(LONG_INTEGER, text)) return text;
    } catch {
      // Either there is a BigInt, or the second try throws the same.
    }
    return stringify(value, writeExactly);
  }

  const fromJson = (text) => (exec(LONG_INTEGER, text) ? parse(text, readExactly) : parse(text));

  const cut = (text, maxChars) => toWellFormed(text.length > maxChars ? slice(text, 0, maxChars) : text);

  // A JSON array of primitives, which no `toJSON` that the code has added to a prototype can alter.
  function tuple(...items) {
    let text = "";
    for (let i = 0; i < items.length; i++) text += (i ? "," : "") + stringify(items[i]);
    return `[${text}]`;
  }

  return { toJson, fromJson, cut, tuple, parse, stringify };
};

// JSON in which 64-bit integers stay exact and nothing is lost unnoticed, and text that is safe to store.
() => {
  const { parse, stringify, rawJSON } = JSON;
  const { isFinite, isInteger, isSafeInteger } = Number;
  const { getOwnPropertyDescriptor, getPrototypeOf, hasOwn, keys, prototype: PLAIN } = Object;
  const { ownKeys } = Reflect;
  const { isArray } = Array;
  const { isView } = ArrayBuffer;
  const BaseTypeError = TypeError;
  const toBigInt = BigInt;
  const uncurry = (method) => Function.prototype.call.bind(method);
  const exec = uncurry(RegExp.prototype.exec);
  const objectToString = uncurry(PLAIN.toString);
  const slice = uncurry(String.prototype.slice);
  const toWellFormed = uncurry(String.prototype.toWellFormed);

  // 2^53 has 16 digits. Text without such a run needs no replacer or reviver, which are slow.
  const LONG_INTEGER = /(?:^|[\s:,[])-?\d{16}/;
  const INTEGER = /^-?\d+$/;
  const VOWEL = /^[AEIO]/;
  const PLACE_CHARS = 60;
  const isUnsafe = (value) => isInteger(value) && !isSafeInteger(value);

  function writeExactly(_key, value) {
    if (typeof value === "bigint") return rawJSON(`${value}`);
    return isUnsafe(value) && exec(INTEGER, `${value}`) ? rawJSON(`${value}.0`) : value;
  }

  function readExactly(_key, value, { source }) {
    const mayBeRounded = typeof value === "number" && !isSafeInteger(value);
    return mayBeRounded && exec(INTEGER, source) ? toBigInt(source) : value;
  }

  /** Format 1 wrote whatever `stringify` makes of a value, and its runs must ask for the same steps again. */
  function toLossyJson(value) {
    try {
      const text = stringify(value);
      if (text === undefined || !exec(LONG_INTEGER, text)) return text;
    } catch {
      // Either there is a BigInt, or the second try throws the same.
    }
    return stringify(value, writeExactly);
  }

  const withArticle = (name) => `${exec(VOWEL, name) ? "an" : "a"} ${name}`;
  const tagOf = (object) => slice(objectToString(object), "[object ".length, -1);

  function hasGetters(object) {
    for (let at = getPrototypeOf(object); at !== null && at !== PLAIN; at = getPrototypeOf(at)) {
      const names = ownKeys(at);
      for (let i = 0; i < names.length; i++) {
        if (hasOwn(getOwnPropertyDescriptor(at, names[i]), "get")) return true;
      }
    }
    return false;
  }

  /** What an object is, if its own fields are not what it holds. */
  function opaqueKind(object) {
    if (isArray(object)) return undefined;
    if (typeof object.then === "function") return "a Promise; is an `await` missing?";
    const prototype = getPrototypeOf(object);
    if (prototype === PLAIN || prototype === null) return undefined;
    const tag = tagOf(object);
    if (tag === "Number") return lostKind(+object);
    if (tag === "String" || tag === "Boolean" || tag === "BigInt") return undefined;
    if (tag === "Map") return "a Map; convert it with Object.fromEntries or Array.from";
    if (tag === "Error") return "an Error; pass its message";
    if (tag === "Set" || isView(object) || typeof object.next === "function") {
      if (tag !== "Object" && tag !== "DataView") return `${withArticle(tag)}; convert it with Array.from`;
    }
    if (keys(object).length > 0) return undefined;
    if (tag !== "Object") return withArticle(tag);
    const inherits = keys(prototype).length > 0 && !hasOwn(prototype, "constructor");
    return inherits || hasGetters(object) ? "an object whose fields are all inherited or private" : undefined;
  }

  /** What a value is, if JSON would drop it or write something else in its place. */
  function lostKind(value) {
    const type = typeof value;
    if (type === "number") return isFinite(value) ? undefined : `${value}`;
    if (type === "object") return value === null ? undefined : opaqueKind(value);
    return type === "function" || type === "symbol" ? `a ${type}` : undefined;
  }

  // Its `toJSON` has already made it null.
  function isInvalidDate(holder, key) {
    const given = getOwnPropertyDescriptor(holder, key)?.value;
    return typeof given === "object" && given !== null && tagOf(given) === "Date";
  }

  function placeOf(key, within) {
    let place = "";
    for (; within !== undefined; { key, within } = within) {
      place = (isArray(within.object) ? `[${key}]` : `.${cut(key, PLACE_CHARS)}`) + place;
    }
    return place;
  }

  function toCheckedJson(root) {
    let within; // the objects that are being written, as a list from the innermost
    return stringify(root, function (key, value) {
      if (typeof value === "string") return value;
      while (within !== undefined && within.object !== this) within = within.within;
      const kind = value === null && isInvalidDate(this, key) ? "an invalid Date" : lostKind(value);
      if (kind !== undefined) {
        const place = placeOf(key, within);
        throw new BaseTypeError(`expected a JSON value${place && ` at ${place}`}, got ${kind}`);
      }
      if (typeof value === "object" && value !== null) within = { object: value, key, within };
      return writeExactly(key, value);
    });
  }

  let toValueJson = toCheckedJson;
  const setFormat = (format) => void (toValueJson = format === 1 ? toLossyJson : toCheckedJson);
  /** Throws a TypeError for a value that JSON cannot hold. */
  const toJson = (value) => toValueJson(value);

  const fromJson = (text) => (exec(LONG_INTEGER, text) ? parse(text, readExactly) : parse(text));

  const cut = (text, maxChars) => toWellFormed(text.length > maxChars ? slice(text, 0, maxChars) : text);

  // A JSON array of primitives, which no `toJSON` that the code has added to a prototype can alter.
  function tuple(...items) {
    let text = "";
    for (let i = 0; i < items.length; i++) text += (i ? "," : "") + stringify(items[i]);
    return `[${text}]`;
  }

  return { toJson, setFormat, fromJson, cut, tuple, parse, stringify };
};

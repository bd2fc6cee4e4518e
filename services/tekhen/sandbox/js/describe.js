// Any value as text for a log: JSON, extended to what JSON would lose.
//
// No text is indented or escaped twice, since the host could then no longer find a secret in it.
({ stackOf, stringify, logLineChars }) => {
  const DEEPEST_CAUSE = 32;
  const COLLECTIONS = { __proto__: null, Map: 1, Set: 1, Headers: 1, URLSearchParams: 1, FormData: 1 };

  const [BaseError, BaseRegExp, toText] = [Error, RegExp, String];
  const { isError } = Error;
  const { isArray, from: listOf } = Array;
  const { assign, hasOwn, keys } = Object;
  const { rawJSON } = JSON;
  const { toStringTag } = Symbol;
  const includes = Function.prototype.call.bind(String.prototype.includes);

  const isErrorLike = (value) => isError(value) || value instanceof BaseError;

  function isOnPath(path, value) {
    for (; path !== undefined; path = path.outer) if (path.value === value) return true;
    return false;
  }

  // What the language attaches to errors, without making it enumerable.
  function linksOf(error) {
    const links = { __proto__: null };
    if (error.cause !== undefined) links.cause = error.cause;
    if (isArray(error.errors)) links.errors = error.errors;
    if (hasOwn(error, "suppressed")) assign(links, { error: error.error, suppressed: error.suppressed });
    return links;
  }

  // What to write in an object's place.
  function standIn(object) {
    if (isErrorLike(object)) {
      const { name, message } = object;
      return { __proto__: null, name, message, ...object, stack: stackOf(object), ...linksOf(object) };
    }
    if (object instanceof BaseRegExp) return toText(object);
    const tag = object[toStringTag];
    if (typeof tag !== "string") return object;
    if (tag in COLLECTIONS) return listOf(object);
    return object.length === undefined && keys(object).length === 0 ? `[object ${tag}]` : object;
  }

  function asJson(root) {
    let room = logLineChars; // in values, each of which takes a character at least
    let path;
    return stringify(root, function (_key, value) {
      if (value === undefined || typeof value === "function" || typeof value === "symbol") return undefined;
      if (--room < 0) return undefined;
      if (typeof value === "bigint") return rawJSON(`${value}`);
      if (typeof value !== "object" || value === null) return value;
      while (path !== undefined && path.shown !== this) path = path.outer;
      if (isOnPath(path, value)) return "[circular]";
      path = { value, shown: standIn(value), outer: path };
      return path.shown;
    });
  }

  function describeError(error, outer, budget) {
    if (isOnPath(outer, error)) return "[circular]";
    const path = { value: error, outer, depth: outer === undefined ? 0 : outer.depth + 1 };
    // The stack lacks a message that was changed after it was first read.
    let text = stackOf(error);
    if (text === "") text = toText(error);
    else if (!includes(text, `${error.message}`)) text = `${error}\n${text}`;

    const links = linksOf(error);
    const fields = { __proto__: null, ...(typeof error.toJSON === "function" ? error.toJSON() : error) };
    const shown = keys({ __proto__: null, name: 1, message: 1, stack: 1, ...links });
    for (let i = 0; i < shown.length; i++) delete fields[shown[i]];
    if (keys(fields).length > 0) text += `\n${describe(fields)}`;
    budget.chars -= text.length;

    const add = (label, value) => {
      if (budget.chars-- < 0) return;
      text += `\n${label}: ${path.depth < DEEPEST_CAUSE ? describe(value, path, budget) : "…"}`;
    };
    const count = links.errors?.length ?? 0;
    for (let i = 0; i < count && budget.chars >= 0; i++) add(`Error ${i + 1} of ${count}`, links.errors[i]);
    if ("suppressed" in links) {
      add("Error", links.error);
      add("Suppressed", links.suppressed);
    }
    if ("cause" in links) add("Caused by", links.cause);
    return text;
  }

  function describe(value, path = undefined, budget = { chars: logLineChars }) {
    if (typeof value === "string") return value;
    if (typeof value === "number") return `${value}`;
    try {
      const text = isErrorLike(value) ? describeError(value, path, budget) : asJson(value);
      if (text !== undefined) return text;
    } catch {
      // A getter that throws, say.
    }
    try {
      return stackOf(value) || toText(value);
    } catch {
      return "[unprintable]";
    }
  }

  return { describe, isErrorLike };
};

// Built-ins as they are before any user code has run. A component with an unfrozen isolate may patch
// the originals, so the other files use these, index arrays by hand and serialise only objects
// without a prototype.
() => {
  "use strict";
  const { apply } = Reflect;
  const { hasOwn } = Object;
  const uncurry = (method) => Function.prototype.call.bind(method);
  const exec = uncurry(RegExp.prototype.exec);

  class PrivateMap extends Map {}
  for (const name of ["get", "set", "has", "delete"]) PrivateMap.prototype[name] = Map.prototype[name];

  // 48 KiB of arguments: V8 wants 40 KiB of stack to compile a function at its first call.
  const STACK_FILLER = Array.from({ length: 6144 }, () => 0);
  const ignore = () => {};

  return {
    builtins: {
      BigInt,
      Date,
      Error,
      Number,
      PrivateMap,
      TypeError,
      defineProperty: Object.defineProperty,
      isArray: Array.isArray,
      keys: Object.keys,
      stringify: JSON.stringify,
      ceil: Math.ceil,
      round: Math.round,
      trunc: Math.trunc,
      charCodeAt: uncurry(String.prototype.charCodeAt),
      isWellFormed: uncurry(String.prototype.isWellFormed),
      lastIndexOf: uncurry(String.prototype.lastIndexOf),
      slice: uncurry(String.prototype.slice),
      toWellFormed: uncurry(String.prototype.toWellFormed),
      getTime: uncurry(Date.prototype.getTime),
      fits: (pattern, text) => exec(pattern, text) !== null,

      /** Reads a field that stored JSON omits when it has its default. */
      optional: (record, key) => (hasOwn(record, key) ? record[key] : undefined),

      /** Overflows the stack now, if it is nearly full, instead of halfway through recording a step. */
      reserveStack: () => apply(ignore, undefined, STACK_FILLER),
    },
  };
}

// Strips the global object down to a list of what is allowed, and restores it, and whatever else is not
// frozen, after each run.
({ realm }) => {
  // Left out: whatever tells the time, observes the garbage collector or runs code after a run has ended.
  const ALLOWED = `
    globalThis undefined NaN Infinity eval isFinite isNaN parseFloat parseInt
    decodeURI decodeURIComponent encodeURI encodeURIComponent escape unescape
    Object Function Array Boolean Number BigInt String Symbol Date RegExp Promise Proxy Iterator
    Map Set WeakMap WeakSet DisposableStack AsyncDisposableStack JSON Math Reflect Intl Temporal
    Error AggregateError EvalError RangeError ReferenceError SuppressedError SyntaxError TypeError URIError
    ArrayBuffer DataView Int8Array Uint8Array Uint8ClampedArray Int16Array Uint16Array Int32Array Uint32Array
    BigInt64Array BigUint64Array Float16Array Float32Array Float64Array`;

  const { deleteProperty, getOwnPropertyDescriptor, getPrototypeOf, isExtensible, ownKeys } = Reflect;
  const { is } = Object;
  const global = globalThis;

  const allowed = new Set([...ALLOWED.trim().split(/\s+/), ...realm.globalNames]);
  for (const name of ownKeys(global)) if (!allowed.has(name)) delete global[name];

  // Returns a function that deletes what has been added to the object since, and tells whether that makes
  // it as it was. It runs none of the user's code, and relies on no object that is not frozen.
  function restorer(object) {
    const prototype = getPrototypeOf(object);
    const keys = ownKeys(object);
    const descriptors = keys.map((key) => getOwnPropertyDescriptor(object, key));

    function isUntouched(key, index) {
      const was = descriptors[index];
      const now = getOwnPropertyDescriptor(object, key);
      return (
        is(now.value, was.value) &&
        now.get === was.get &&
        now.set === was.set &&
        now.writable === was.writable &&
        now.enumerable === was.enumerable &&
        now.configurable === was.configurable
      );
    }

    return () => {
      let kept = 0;
      for (const key of ownKeys(object)) {
        if (!(key === keys[kept] ? isUntouched(key, kept++) : deleteProperty(object, key))) return false;
      }
      return kept === keys.length && isExtensible(object) && getPrototypeOf(object) === prototype;
    };
  }

  // Freezing RegExp.prototype would make `replace` and `split` ten times slower.
  const unfrozen = [global, RegExp.prototype];
  const restorers = unfrozen.map(restorer);

  return { unfrozen, restoreUnfrozen: () => restorers.every((restore) => restore()) };
};

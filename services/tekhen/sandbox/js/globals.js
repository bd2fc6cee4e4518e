// Strips the global object down to a list of what is allowed, and restores it after each run.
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

  const names = ownKeys(global);
  const values = names.map((name) => global[name]);
  const descriptors = names.map((name) => getOwnPropertyDescriptor(global, name));
  const prototype = getPrototypeOf(global);

  function isUntouched(name, index) {
    const was = descriptors[index];
    const now = getOwnPropertyDescriptor(global, name);
    return (
      name === names[index] &&
      is(now.value, was.value) &&
      now.writable === was.writable &&
      now.enumerable === was.enumerable &&
      now.configurable === was.configurable
    );
  }

  // Returns whether the global object is as it was. It runs none of the user's code.
  function resetGlobals() {
    let kept = 0;
    for (const name of ownKeys(global)) {
      if (!(allowed.has(name) ? isUntouched(name, kept++) : deleteProperty(global, name))) return false;
    }
    return kept === names.length && isExtensible(global) && getPrototypeOf(global) === prototype;
  }

  return { resetGlobals, globalIntrinsics: [prototype, ...values.filter((value) => value !== global)] };
};

// Freezes everything that outlives a run, so that an isolate can be reused.
({ frozen, realm, globalIntrinsics, stackIntrinsics }) => {
  if (!frozen) return {};

  const { defineProperty, getOwnPropertyDescriptor, getPrototypeOf, ownKeys } = Reflect;
  const { freeze, hasOwn } = Object;

  // Built-ins that only syntax or a call leads to.
  const segments = new Intl.Segmenter().segment("");
  const arrayIterator = [].values();
  const hidden = [
    function* () {},
    async function () {},
    async function* () {},
    arrayIterator,
    ""[Symbol.iterator](),
    "".matchAll(/(?:)/g),
    new Map().keys(),
    new Set().keys(),
    arrayIterator.drop(0),
    Iterator.from({ next() {} }),
    segments,
    segments[Symbol.iterator](),
  ].map((sample) => getPrototypeOf(sample));

  // A frozen property also blocks `heir.name = …` on every object that inherits it: the "override
  // mistake". An accessor does not.
  function allowOverride(holder, key, value) {
    const accessors = {
      get: () => value,
      set(replacement) {
        if (this === holder) throw new TypeError(`Cannot change the built-in property '${String(key)}'`);
        const own = getOwnPropertyDescriptor(this, key);
        const attributes = own ? {} : { writable: true, enumerable: true, configurable: true };
        Object.defineProperty(this, key, { value: replacement, ...attributes });
      },
    };
    // Libraries that inspect built-ins recognise such an accessor by this name.
    accessors.get.originalValue = value;
    freeze(accessors.get);
    freeze(accessors.set);
    defineProperty(holder, key, accessors);
  }

  // As accessors these would switch off V8's fast paths for all arrays, or for stack traces.
  const arrayIteratorPrototype = getPrototypeOf(arrayIterator);
  const mustStayData = (holder, key) =>
    (holder === Array.prototype && (key === "constructor" || key === Symbol.iterator)) ||
    holder === arrayIteratorPrototype ||
    key === "stackTraceLimit";

  const found = new Set();
  const add = (value) => {
    if (typeof value === "function" || (typeof value === "object" && value !== null)) found.add(value);
  };
  // Every error has the same getter and setter for its `stack`.
  const stackAccessors = Object.values(getOwnPropertyDescriptor(new Error(), "stack"));
  [...globalIntrinsics, ...stackIntrinsics, ...stackAccessors, ...hidden, ...realm.shared].forEach(add);
  const inherited = new Set([...hidden, ...realm.shared]);

  for (const object of found) {
    const isInherited = inherited.has(object) || hasOwn(object, "constructor") || hasOwn(object, "prototype");
    add(getPrototypeOf(object));
    for (const key of ownKeys(object)) {
      const { value, get, set, writable, configurable } = getOwnPropertyDescriptor(object, key);
      add(value);
      add(get);
      add(set);
      if (isInherited && writable && configurable && !mustStayData(object, key)) {
        allowOverride(object, key, value);
      }
    }
    freeze(object);
  }
  return {};
};

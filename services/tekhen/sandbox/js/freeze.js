// Freezes everything that outlives a run, so that an isolate can be reused.
({ frozen, realm, unfrozen, stackIntrinsics }) => {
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

  // A frozen property also blocks `child.name = …` on every object that inherits it: the "override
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

  const inherited = new Set([...hidden, ...realm.shared]);
  const isInherited = (object) =>
    inherited.has(object) || hasOwn(object, "constructor") || hasOwn(object, "prototype");

  // Overrides cost time and memory, and nobody writes subclasses of these by assignment.
  const withoutOverrides = [Intl, Temporal];
  const seen = new Set(withoutOverrides);

  function freezeReachable(roots, allowsOverrides) {
    const pending = [...roots];
    const add = (value) => {
      const isObject = typeof value === "function" || (typeof value === "object" && value !== null);
      if (!isObject || seen.has(value)) return;
      seen.add(value);
      pending.push(value);
    };
    for (const root of roots) seen.add(root);
    while (pending.length > 0) {
      const object = pending.pop();
      const mayFreeze = !unfrozen.includes(object);
      const needsOverrides = allowsOverrides && mayFreeze && isInherited(object);
      const keys = ownKeys(object);
      add(getPrototypeOf(object));
      for (let i = 0; i < keys.length; i++) {
        const { value, get, set, writable, configurable } = getOwnPropertyDescriptor(object, keys[i]);
        add(value ?? get);
        if (set) add(set);
        if (needsOverrides && writable && configurable && !mustStayData(object, keys[i])) {
          allowOverride(object, keys[i], value);
        }
      }
      if (mayFreeze) freeze(object);
    }
  }

  // Every error has the same getter and setter for its `stack`.
  const stack = getOwnPropertyDescriptor(new Error(), "stack");
  freezeReachable([...unfrozen, ...stackIntrinsics, stack.get, stack.set, ...inherited], true);
  freezeReachable(withoutOverrides, false);
  return {};
};

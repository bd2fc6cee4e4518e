// The promises that were rejected and have no handler. Only V8 knows them, and child/rejections.py writes
// them down here: each promise under an even index, and its reason under the next.
() => {
  const { keys } = Object;
  const unhandled = { __proto__: null };
  // An isolate's first rejection shows the host where to write.
  Promise.reject(unhandled);

  // Forgets them all, and returns the reasons of the oldest `count`.
  function takeRejections(count) {
    const reasons = { __proto__: null, length: 0 };
    const indexes = keys(unhandled);
    for (let i = 0; i < indexes.length; i++) {
      if (indexes[i] % 2 === 1 && reasons.length < count) reasons[reasons.length++] = unhandled[indexes[i]];
      delete unhandled[indexes[i]];
    }
    return reasons;
  }

  return { takeRejections };
};

// Reroutes every built-in that reads the clock or draws a random number.
() => {
  const { apply, construct, defineProperty, getOwnPropertyDescriptor } = Reflect;

  function virtualiseDate(now) {
    const RealDate = globalThis.Date;
    const { toString } = RealDate.prototype;
    function Date(...values) {
      if (!new.target) return apply(toString, new RealDate(now()), []);
      return construct(RealDate, values.length ? values : [now()], new.target);
    }
    const statics = { now: () => now(), parse: RealDate.parse, UTC: RealDate.UTC };
    for (const [name, value] of Object.entries(statics)) {
      defineProperty(Date, name, { value, writable: true, configurable: true });
    }
    defineProperty(Date, "length", { value: RealDate.length });
    defineProperty(Date, "prototype", { value: RealDate.prototype, writable: false });
    RealDate.prototype.constructor = Date;
    globalThis.Date = Date;
  }

  function virtualiseDateTimeFormat(now) {
    const { prototype } = Intl.DateTimeFormat;
    const boundFormat = getOwnPropertyDescriptor(prototype, "format").get;
    const { formatToParts } = prototype;
    defineProperty(prototype, "format", {
      get() {
        const format = apply(boundFormat, this, []);
        return (date = now()) => format(date);
      },
    });
    prototype.formatToParts = {
      formatToParts(date = now()) {
        return apply(formatToParts, this, [date]);
      },
    }.formatToParts;
  }

  function virtualiseClock({ now, random }) {
    virtualiseDate(now);
    virtualiseDateTimeFormat(now);
    Math.random = { random: () => random() }.random;
    delete Temporal.Now;
  }

  return { virtualiseClock };
};

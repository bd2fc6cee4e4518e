// Stack traces that hold the user's frames alone, and so are the same live and on replay.
({ scriptName }) => {
  const SHOWN_FRAMES = 16;
  const { apply } = Reflect;
  const { captureStackTrace } = Error;
  const headline = Function.prototype.call.bind(Error.prototype.toString);

  Error.prepareStackTrace = (_error, sites) => sites;
  const callSitePrototype = Object.getPrototypeOf(new Error().stack[0]);
  // The limit counts the prelude's frames too.
  Error.stackTraceLimit = 2 * SHOWN_FRAMES;

  let usersFormatter;

  function format(error, sites) {
    const shown = [];
    for (let i = 0; i < sites.length && shown.length < SHOWN_FRAMES; i++) {
      const script = sites[i].getScriptNameOrSourceURL();
      if (script && script !== scriptName) shown[shown.length] = sites[i];
    }
    if (typeof usersFormatter === "function") return apply(usersFormatter, this, [error, shown]);
    let text = headline(error);
    for (let i = 0; i < shown.length; i++) text += `\n    at ${shown[i]}`;
    return text;
  }

  Object.defineProperty(Error, "prepareStackTrace", {
    get: () => format,
    set(formatter) {
      usersFormatter = formatter === format ? undefined : formatter;
    },
    enumerable: false,
    configurable: false,
  });

  // Returns "" for a value without a stack.
  function stackOf(thrown) {
    try {
      const { stack } = thrown;
      if (typeof stack !== "string") return "";
      // Close to a stack overflow, V8 formats the trace itself.
      const lines = stack.split("\n");
      return lines.filter((line) => !line.includes(scriptName)).join("\n");
    } catch {
      return "";
    }
  }

  function currentStack() {
    const holder = { name: "", message: "" };
    captureStackTrace(holder);
    return stackOf(holder).slice(1);
  }

  function resetStacks() {
    usersFormatter = undefined;
  }

  return { stackOf, currentStack, resetStacks, stackIntrinsics: [callSitePrototype, format] };
};

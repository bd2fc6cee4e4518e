// Takes a run from its job to its result, a turn at a time. Promise jobs are drained between turns.
//
// The `realm` holds what differs between kinds of run:
//   globalNames, shared   further built-ins to keep, and further objects to freeze
//   open(job, onUncaught) begins a run and returns its globals; close() forgets it
//   log, hostModule       back the console and host imports
//   errPayload(thrown)    the err JSON of a thrown value that carries its own
//   runNextTask()         waits for a task and runs it, or returns false if none can come
//   finish(cause)         the JSON of the run's last commands, given what ended it unless it returned
//   handler               for webhooks: `request()` is the one parameter, and `respond(value)` ends the run
(parts) => {
  const { Call, callHost, realm, instantiate, stackOf, describe } = parts;
  const { toJson, fromJson, parse, tuple, cut } = parts;
  const [ANOTHER_TURN, CLEAN, SOILED] = [0, 1, 2];
  const CACHED_PROGRAMS = 64;

  const evaluate = eval;
  const BaseError = Error;
  const { isError } = Error;
  const failureText = (text) => cut(text, parts.failureTextChars);
  const isErrorLike = (value) => isError(value) || value instanceof BaseError;

  const factoriesByProgram = new Map();
  let job;
  let hasEnded;
  let isLoading;
  let logError;

  function factoriesOf({ key }) {
    if (!factoriesByProgram.has(key)) {
      if (factoriesByProgram.size >= CACHED_PROGRAMS) factoriesByProgram.clear();
      const factories = { __proto__: null };
      for (const [path, script] of Object.entries(parse(callHost(Call.SCRIPTS)))) {
        factories[path] = evaluate(script);
      }
      factoriesByProgram.set(key, factories);
    }
    return factoriesByProgram.get(key);
  }

  function explain(thrown) {
    try {
      return isErrorLike(thrown) ? `${thrown}` : describe(thrown);
    } catch {
      return "[unprintable]";
    }
  }

  function fail(reason, detail = "") {
    if (hasEnded) return;
    hasEnded = true;
    const commands = realm.finish(failureText(`${reason}\n${detail}`));
    callHost(Call.FAIL, tuple("uncategorized", failureText(reason), failureText(detail), commands));
  }

  function end(arm, serialise, stack = "") {
    if (hasEnded) return;
    let json = "null";
    if (job.program.typed[arm]) {
      const what = arm === "ok" ? "the returned value" : "the thrown value";
      try {
        json = serialise();
      } catch (error) {
        return fail(`${what} cannot be written as JSON: ${explain(error)}`, stack || stackOf(error));
      }
      if (json === undefined) return fail(`${what} cannot be written as JSON`, stack);
      // The host applies the limit, to the normalised text. Normalising shrinks none by this much.
      if (json.length > 8 * job.valueLimit + 1024) json = null;
    }
    hasEnded = true;
    const commands = realm.finish(arm === "err" && failureText(`it threw ${stack || json}`));
    callHost(Call.END, tuple(arm, json, failureText(stack), commands));
  }

  function returned(value) {
    if (!realm.handler) return end("ok", () => toJson(value ?? null));
    if (hasEnded) return;
    try {
      realm.handler.respond(value);
      hasEnded = true;
    } catch (error) {
      threw(error);
    }
  }

  function threw(thrown) {
    if (hasEnded) return;
    const stack = stackOf(thrown);
    if (isLoading) return fail(`the module failed to load: ${explain(thrown)}`, stack);
    if (realm.handler) return fail(explain(thrown), stack);
    let serialise;
    try {
      const payload = realm.errPayload(thrown);
      if (payload !== undefined) {
        serialise = () => payload;
      } else if (isErrorLike(thrown)) {
        // The err keeps the message alone, so this is the only trace of where it came from.
        if (stack) logError(stack);
        serialise = () => toJson(`${thrown.message}`.toWellFormed());
      } else {
        serialise = () => toJson(thrown ?? null);
      }
    } catch (error) {
      return fail(`the thrown value cannot be read: ${explain(error)}`, stackOf(error));
    }
    end("err", serialise, stack);
  }

  // Without an `await`, this runs to its end inside the first turn, where it is cheapest to evict.
  async function execute() {
    let value;
    try {
      const params = realm.handler ? [realm.handler.request()] : fromJson(job.params);
      const { entry } = job.program;
      const { namespace, evaluated } = instantiate(entry, factoriesOf(job.program), realm.hostModule);
      if (evaluated) await evaluated;
      const main = namespace.default;
      if (typeof main !== "function") return fail(`the default export of ${entry} is not a function`);
      isLoading = false;
      value = main(...params);
      if (typeof value?.then === "function") value = await value;
    } catch (thrown) {
      return threw(thrown);
    }
    returned(value);
  }

  function begin() {
    job = parse(callHost(Call.JOB));
    hasEnded = false;
    isLoading = true;
    const console = parts.createConsole(job.program.minLogLevel, (level, message) => {
      if (!hasEnded) realm.log(level, message);
    });
    logError = console.error;
    Object.assign(globalThis, realm.open(job, threw), { console });
    // Clears RegExp.$1 and its kin.
    /(?:)/.exec("");
    execute();
  }

  function cleanUp() {
    job = logError = undefined;
    realm.close();
    parts.closeLibrary();
    parts.resetStacks();
    return parts.frozen && parts.restoreUnfrozen() ? CLEAN : SOILED;
  }

  function turn() {
    if (parts.beginTurn()) return cleanUp();
    if (job === undefined) begin();
    else if (hasEnded) return cleanUp();
    else if (!realm.runNextTask()) fail("the code waits for a promise that can never settle");
    return ANOTHER_TURN;
  }

  return { turn };
};

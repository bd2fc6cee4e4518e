// Connects the workflow API under workflow/ to the host. runner.js says what a realm provides.
(parts) => {
  const { Call, callHost, callHostOnce, toJson, fromJson, parse, stringify, cut } = parts;

  const api = { toJson, fromJson, findMissingExport: parts.findMissingExport };
  for (const script of parts.apiScripts) Object.assign(api, script(api));

  let run;
  let isEmpty;

  const failureText = (text) => cut(`${text ?? ""}`, parts.failureTextChars);
  const host = {
    history: () => (isEmpty.history ? [] : callHostOnce(Call.HISTORY, "", parse)),
    responses: () => (isEmpty.responses ? [] : callHostOnce(Call.RESPONSES, "", parse)),
    ask: (request) => parse(callHost(Call.ASK, stringify(request))),
    yield: (commands) => callHostOnce(Call.YIELD, commands, parse),
    fail(commands, kind, reason, detail) {
      callHostOnce(Call.FAIL, parts.tuple(kind, failureText(reason), failureText(detail), commands), parse);
    },
    stack: parts.currentStack,
  };

  parts.virtualiseClock({ now: () => run.now(), random: () => run.random() });
  parts.exposeLazily(parts.pureGlobals);

  const realm = {
    globalNames: [],
    shared: Object.values(api.shared),
    open(job) {
      parts.openLibrary();
      ({ isEmpty } = job.setup);
      run = api.startWorkflow(job.setup.api, host);
      return { obelisk: run.obelisk };
    },
    log: (level, message) => run.log(level, message),
    hostModule: (specifier) => run.hostModule(specifier),
    errPayload: (thrown) => run.errPayload(thrown),
    runNextTask: () => false,
    finish: (cause) => run.finish(cause),
    close() {
      run = undefined;
    },
  };
  return { realm };
};

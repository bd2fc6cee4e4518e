// Adds to activity_realm.js what only webhooks have: a request, a response and the engine's functions.
(parts) => {
  const { Call, exchange, askHost, currentLibrary, toJson, fromJson, parse, tuple, realm: base } = parts;

  const api = { toJson, fromJson, tuple, askHost, findMissingExport: parts.findMissingExport };
  for (const script of parts.apiScripts) Object.assign(api, script(api));

  let run;

  const handler = {
    request() {
      const { text, bytes } = exchange(Call.REQUEST, "");
      const head = parse(text);
      return currentLibrary().requests.received(head[0], head[1], head[2], bytes);
    },
    respond(value) {
      const { status, statusText, headers, bytes } = currentLibrary().responses.toSend(value);
      const problem = exchange(Call.RESPOND, tuple(status, statusText, headers), bytes).text;
      if (problem) throw new TypeError(problem);
    },
  };

  const realm = {
    ...base,
    handler,
    shared: api.shared,
    open(job, onUncaught) {
      run = api.startWebhook(job.setup);
      return { ...base.open(job, onUncaught), obelisk: run.obelisk };
    },
    hostModule: (specifier) => (specifier === "tekhen:callbacks" ? base : run).hostModule(specifier),
    close() {
      run = undefined;
      base.close();
    },
  };
  return { realm };
};

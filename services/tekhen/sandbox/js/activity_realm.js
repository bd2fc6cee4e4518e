// What an activity has beyond the language. runner.js says what a realm provides.
({ Call, callHost, createTimers, logLevels }) => {
  const LOG_LINES = 10_000;
  const LOG_CHARS = 4 * 2 ** 20;
  const LOG_FULL =
    `Further lines are dropped: one attempt may log ${LOG_LINES} lines or ${LOG_CHARS} characters.`;

  let timers;
  let lines;
  let chars;
  let isLogFull;

  const write = (level, message) => callHost(Call.LOG, logLevels.indexOf(level) + message);

  const realm = {
    globalNames: ["WeakRef"],
    shared: [],
    open(job, onUncaught) {
      lines = chars = 0;
      isLogFull = false;
      timers = createTimers(onUncaught);
      return { process: { env: job.program.env }, ...timers.globals };
    },
    log(level, message) {
      if (isLogFull) return;
      lines += 1;
      chars += message.length;
      isLogFull = lines > LOG_LINES || chars > LOG_CHARS;
      if (isLogFull) write("warn", LOG_FULL);
      else write(level, message);
    },
    hostModule(specifier) {
      throw new Error(`An activity cannot import "${specifier}"`);
    },
    errPayload: () => undefined,
    runNextTask: () => timers.runNext(),
    finish: () => "[]",
    close() {
      timers = undefined;
    },
  };
  return { realm };
};

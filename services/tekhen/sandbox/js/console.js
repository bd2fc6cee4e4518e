({ describe, cut, logLevels, logLineChars }) => {
  // `write(level, message)` gets the lines at or above the level with index `minLevel`.
  function createConsole(minLevel, write) {
    const method = (index) => {
      if (index < minLevel) return () => {};
      return (...values) => {
        let message = "";
        for (let i = 0; i < values.length; i++) message += (i ? " " : "") + describe(values[i]);
        write(logLevels[index], cut(message, logLineChars));
      };
    };
    const console = {};
    for (let i = 0; i < logLevels.length; i++) console[logLevels[i]] = method(i);
    console.log = console.info;
    return console;
  }

  return { createConsole };
};

// Builds the module of an imported interface.
({ builtins, findMissingExport }) => {
  const { defineProperty, fits, keys } = builtins;

  // Left out are the names that the language itself looks for on any object.
  const FUNCTION_NAME = /^(?!(?:then|toJSON|default)$)[a-z][A-Za-z0-9]*$/;

  /** `module` is an `InterfaceModule` of interfaces.py, and `bind` makes a function of each of its exports. */
  function interfaceModule(specifier, module, bind) {
    if (module === undefined) return undefined;
    const exports = { __proto__: null };
    const names = keys(module.exports);
    for (let i = 0; i < names.length; i++) exports[names[i]] = bind(module.exports[names[i]]);
    if (module.exists) return exports;

    // A namespace import names no function, so modules.js asks for each as the code reads it.
    const guessed = { __proto__: null };
    const guess = (name) =>
      typeof name === "string" && fits(FUNCTION_NAME, name)
        ? (guessed[name] ??= bind(findMissingExport(specifier, name)))
        : undefined;
    return defineProperty(exports, "*", { __proto__: null, value: guess });
  }

  return { interfaceModule };
};

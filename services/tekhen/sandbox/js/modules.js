// Instantiates and runs the module factories that tekhen.sandbox.linking writes. A factory has:
//
//   scope        called on the `live` getters with the `early` values, it returns the body as a generator
//   early        the imports that are known before any module runs, each as a list of possible origins
//   late         the imports that are fixed by the time this module starts
//   live         the imports that must be read anew at each use
//   waitsFor     the asynchronous modules that must end before this one starts
//   cycleRoot    the last module of this one's cycle, which `import()` waits for
//   exports      its namespace, if anything can ask for that, together with `hostStars`
//
// The entry's factory also has the running `order`, the `hosts` that are imported, and `anyAwaits`.
//
// Modules may patch built-ins, so this file uses only those it captures first, and no iterators.
(() => {
  "use strict";

  const { Error, Promise, Proxy, SyntaxError } = globalThis;
  const { create, defineProperty, getPrototypeOf, hasOwn, keys, preventExtensions, setPrototypeOf } = Object;
  const { apply } = Reflect;
  const { toStringTag } = Symbol;
  const { sort } = Array.prototype;
  const { next } = getPrototypeOf(function* () {}).prototype;
  const { next: asyncNext } = getPrototypeOf(async function* () {}).prototype;
  const MODULE_TAG = { __proto__: null, value: "Module" };
  const DEFAULT_NAME = { __proto__: null, value: "default" };

  function defineGetter(object, name, get) {
    defineProperty(object, name, { __proto__: null, get, enumerable: true });
  }

  // The path that a relative specifier names; undefined for other specifiers and outside the folder.
  function resolve(importer, specifier) {
    const afterDots = specifier[1] === "." ? 2 : 1;
    if (specifier[0] !== "." || specifier[afterDots] !== "/") return undefined;
    const text = `${importer}/../${specifier}/`;
    let folder = null;
    let segment = "";
    for (let i = 0; i < text.length; i++) {
      if (text[i] !== "/") {
        segment += text[i];
        continue;
      }
      if (segment === "..") {
        if (folder === null) return undefined;
        folder = folder.parent;
      } else if (segment !== "" && segment !== ".") {
        folder = { parent: folder, path: folder === null ? segment : `${folder.path}/${segment}` };
      }
      segment = "";
    }
    return folder?.path;
  }

  class Component {
    modules = create(null);
    hosts = create(null);
    order;
    failure = null;
    waiters = setPrototypeOf([], null);

    constructor(entryPath, factories, hostModule) {
      const { order, hosts } = factories[entryPath];
      this.order = order;
      for (let i = 0; i < hosts.length; i++) {
        this.hosts[hosts[i]] = { exports: hostModule(hosts[i]), namespace: null };
      }
      for (let i = 0; i < order.length; i++) {
        const path = order[i];
        const factory = factories[path];
        this.modules[path] = { path, factory, body: null, readers: null, namespace: null, state: "new" };
      }
    }

    // Linking

    // The one origin that exists, or null. Only now is it known what the host's modules export.
    choose(origins) {
      let chosen = null;
      for (let i = 0; i < origins.length; i++) {
        const origin = origins[i];
        const { kind, module, name } = origin;
        if (kind === "host-export" && !hasOwn(this.hosts[module].exports, name)) continue;
        if (chosen !== null) return null;
        chosen = origin;
      }
      return chosen;
    }

    reader({ kind, module, name }) {
      if (kind === "namespace") return () => this.namespace(module);
      if (kind === "host-namespace") return () => this.hostNamespace(module);
      if (kind === "host-export") return () => this.hosts[module].exports[name];
      const owner = this.modules[module];
      return () => owner.readers[name]();
    }

    importReader(importer, origins) {
      const origin = this.choose(origins);
      if (origin !== null) return this.reader(origin);
      const { module, name } = origins[0];
      const problem = origins.length === 1 ? `"${module}" does not export it` : "it is missing or ambiguous";
      throw new SyntaxError(`${importer.path} imports "${name}", but ${problem}`);
    }

    importValues(importer, imports) {
      const values = create(null);
      for (let i = 0; i < imports.length; i++) values[i] = this.importReader(importer, imports[i])();
      return values;
    }

    namespace(path) {
      const module = this.modules[path];
      return (module.namespace ??= this.makeNamespace(module.factory.exports, module.factory.hostStars));
    }

    hostNamespace(specifier) {
      return (this.hosts[specifier].namespace ??= this.makeNamespace([], [specifier]));
    }

    makeNamespace(exports, hostStars) {
      const originsByName = create(null);
      for (let i = 0; i < hostStars.length; i++) {
        const names = keys(this.hosts[hostStars[i]].exports);
        for (let j = 0; j < names.length; j++) {
          const origins = (originsByName[names[j]] ??= setPrototypeOf([], null));
          origins[origins.length] = { kind: "host-export", module: hostStars[i], name: names[j] };
        }
      }
      for (let i = 0; i < exports.length; i++) originsByName[exports[i].name] = exports[i].origins;

      const namespace = create(null);
      const names = apply(sort, keys(originsByName), []);
      for (let i = 0; i < names.length; i++) {
        const origin = this.choose(originsByName[names[i]]);
        if (origin !== null) defineGetter(namespace, names[i], this.reader(origin));
      }
      for (let i = 0; i < hostStars.length; i++) {
        // An interface that the deployment lacks answers to any name: see calls/interfaces.js.
        const { exports: hostExports } = this.hosts[hostStars[i]];
        if (!hasOwn(hostExports, "*")) continue;
        const get = (_target, name) => hostExports["*"](name);
        setPrototypeOf(namespace, new Proxy(create(null), { __proto__: null, get }));
      }
      return preventExtensions(defineProperty(namespace, toStringTag, MODULE_TAG));
    }

    // Hoists the module's functions. Returns its first step, or a promise of that if the module awaits.
    open(module) {
      const { scope, early, live, usesImport, awaits } = module.factory;
      const constants = this.importValues(module, early);
      if (usesImport) {
        const importFunction = (specifier) => this.importDynamically(module, specifier);
        defineProperty(importFunction, "meta", { __proto__: null, value: create(null) });
        constants[early.length] = importFunction;
      }
      const getters = live.length === 0 ? undefined : create(null);
      for (let i = 0; i < live.length; i++) {
        defineGetter(getters, live[i].name, this.importReader(module, live[i].origins));
      }
      module.body = apply(scope, getters, [constants])();
      return apply(awaits ? asyncNext : next, module.body, []);
    }

    opened(module, { value: readers }) {
      module.readers = readers;
      if (module.factory.hasAnonymousFunction) defineProperty(readers[""](), "name", DEFAULT_NAME);
    }

    // Running

    evaluate() {
      for (let i = 0; i < this.order.length; i++) {
        const module = this.modules[this.order[i]];
        this.opened(module, this.open(module));
      }
      this.startReadyModules();
      if (this.failure !== null) throw this.failure.error;
    }

    async evaluateAsync(entry) {
      for (let i = 0; i < this.order.length; i++) {
        const module = this.modules[this.order[i]];
        this.opened(module, module.factory.awaits ? await this.open(module) : this.open(module));
      }
      this.startReadyModules();
      await this.ended(entry);
    }

    isReady({ state, factory: { waitsFor } }) {
      for (let i = 0; i < waitsFor.length; i++) {
        if (this.modules[waitsFor[i]].state !== "ended") return false;
      }
      return state === "new";
    }

    startReadyModules() {
      for (let i = 0; i < this.order.length && this.failure === null; i++) {
        const module = this.modules[this.order[i]];
        if (!this.isReady(module)) continue;
        module.state = "started";
        try {
          const imports = [this.importValues(module, module.factory.late)];
          if (module.factory.awaits) {
            this.follow(module, apply(asyncNext, module.body, imports));
          } else {
            apply(next, module.body, imports);
            module.state = "ended";
          }
        } catch (error) {
          this.failure = { error };
        }
      }
      for (let i = 0; i < this.waiters.length; i++) this.waiters[i]();
    }

    async follow(module, running) {
      try {
        await running;
        module.state = "ended";
      } catch (error) {
        this.failure ??= { error };
      }
      this.startReadyModules();
    }

    ended(module) {
      return new Promise((fulfil, reject) => {
        const settle = () => {
          if (module.state === "ended") fulfil();
          else if (this.failure !== null) reject(this.failure.error);
          else return false;
          return true;
        };
        if (!settle()) this.waiters[this.waiters.length] = settle;
      });
    }

    async importDynamically(importer, request) {
      const specifier = `${request}`;
      if (specifier in this.hosts) return this.hostNamespace(specifier);
      const path = resolve(importer.path, specifier);
      if (path === undefined || !(path in this.modules)) {
        throw new Error(
          `${importer.path} cannot import("${specifier}"): ` +
            "import() only loads modules that the component also imports statically",
        );
      }
      await this.ended(this.modules[this.modules[path].factory.cycleRoot]);
      return this.namespace(path);
    }
  }

  return function instantiate(entryPath, factoriesByPath, hostModule) {
    const component = new Component(entryPath, factoriesByPath, hostModule);
    const entry = component.modules[entryPath];
    const namespace = component.namespace(entryPath);
    const evaluated = entry.factory.anyAwaits ? component.evaluateAsync(entry) : component.evaluate();
    return { namespace, evaluated };
  };
})()

"""Linked modules in real V8. It runs in a child process, since a process that has started V8 may not fork."""

import json
import subprocess
import sys
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.deployment.model import Modules
from tekhen.sandbox.linking import LinkError, link

SERVER = """
import json, sys
from py_mini_racer import MiniRacer
for line in sys.stdin:
    with MiniRacer() as v8:
        try:
            for script in json.loads(line):
                answer = v8.eval(script)
        except Exception as error:
            answer = json.dumps([f"V8: {error}"])
    print(json.dumps(json.loads(answer)), flush=True)
"""
PRELUDE = """
var out = "", factories = {}, stringify = JSON.stringify;
var log = (...all) => { for (let i = 0; i < all.length; i++) out += "," + stringify(all[i] ?? null) };
var thrown = (action) => { try { action() } catch (error) { return error.name } };
var hosts = { "a:b/c": { one: () => 1, delete: () => 2 }, "d:e/f": { one: () => 3, four: () => 4 } };
var run = (entry) => {
  try {
    const { evaluated } = instantiate(entry, factories, (specifier) => hosts[specifier]);
    evaluated?.catch((error) => log(`rejected ${error}`));
    return evaluated;
  } catch (error) { log(`threw ${error}`) }
};
"""
MODULES_JS = (files("tekhen.sandbox") / "js/modules.js").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def run():
    """Returns what the modules pass to `log`. The first is the entry, and `a=` stands for "a.js"."""
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def run(main, others=(), *, script="run('main.js')", **named):
            modules = {
                "main.js": main,
                **dict(others),
                **{f"{name}.js": text for name, text in named.items()},
            }
            scripts = [PRELUDE, f"var instantiate = {MODULES_JS}"]
            for path, factory in link(Modules("main.js", modules)).scripts.items():
                scripts.append(f"factories[{json.dumps(path)}] = {factory}\n;0")
            print(json.dumps([*scripts, f"{script};0", "`[${out.slice(1)}]`"]), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield run


COUNTER = "export let n = 0; export function bump() { n++ }"
# name: (main.js, other modules, what is logged)
STANDARD = {
    "strict, without this or arguments": (
        "log(this, typeof arguments, (() => typeof arguments)(), thrown(() => { undeclared = 1 }))",
        {},
        [None, "undefined", "undefined", "ReferenceError"],
    ),
    "live through re-exports": (
        'import { m, bump, ns } from "./b.js"; log(m); bump(); log(m, { m }, ns.n)',
        {
            "a": COUNTER,
            "b": 'export { n as m } from "./a.js"; export * from "./a.js"; export * as ns from "./a.js"',
        },
        [0, 1, {"m": 1}, 1],
    ),
    "live however it is assigned": (
        'import { a, b, c, d, e, f, g, set } from "./a.js"; set(); log(a, b, c, d, e, f, g)',
        {
            "a": """export var a, b, c, d, e, f; export function g() {}
            export function set() { [a] = [1]; ({ b, x: c = 3 } = { b: 2 }); for (d of [4]); (e) ??= 5;
            [...\\u0066] = [6]; g = 7 }"""
        },
        [1, 2, 3, 4, 5, [6], 7],
    ),
    "live when assigned by eval": (
        'import { a, set } from "./a.js"; set(); log(a)',
        {"a": 'export let a = 1; export const set = () => eval("a = 2")'},
        [2],
    ),
    "imports are not assignable": (
        """import { n, bump } from "./a.js"; import * as ns from "./a.js";
        log(thrown(() => n++), thrown(() => bump = 1), thrown(() => ns = 1), thrown(() => ns.n = 1),
            thrown(() => ns.x = 1), thrown(() => delete ns.n))""",
        {"a": COUNTER},
        ["TypeError"] * 6,
    ),
    "hoisting and dead zones in a cycle": (
        """import "./a.js"; export function f() { return 1 } export let l = 2; export var v = 3;
        export default function () {}""",
        {"a": 'import d, { f, l, v } from "./main.js"; log(f(), thrown(() => typeof l), v, d.name)'},
        [1, "ReferenceError", None, "default"],
    ),
    "calls get no this": (
        """import { f } from "./a.js"
        let x = 1
        f()
        if (x) f(); else f()
        f?.(); (f)(); f`t`; x = { y: f() }; new class { z = f() }""",
        {"a": "export let f; f = function () { log(typeof this) }"},
        ["undefined"] * 7,
    ),
    "shadowing": (
        """import { n, bump } from "./a.js";
        { let n = 5; log(n) } ((n, bump) => log(n, bump()))(6, () => 7);
        try { throw 8 } catch (n) { log({ n }) }
        const Object = 9, obelisk = 10, $00000 = 11, \\u002400001 = 12;
        log(Object, obelisk, typeof import.meta)""",
        {"a": COUNTER},
        [5, 6, 7, {"n": 8}, 9, 10, "object"],
    ),
    "destructuring and string names": (
        """import * as ns from "./a.js"; import { "x y" as z, class as k, __proto__ as p } from "./a.js";
        log(Object.keys(ns), z, k, p, ns[""])""",
        {
            "a": """export const { a, b: [c = 2, ...d], ...e } = { a: 1, b: [] }, __proto__ = 3;
            export { a as "x\\x20y", c as class, c as "" }"""
        },
        [["", "__proto__", "a", "c", "class", "d", "e", "x y"], 1, 2, 3, 2],
    ),
    "stars drop defaults and ambiguous names": (
        'import * as ns from "./a.js"; log({ ...ns })',
        {
            "a": 'export * from "./b.js"; export * from "./c.js"; export const own = 0',
            "b": "export const both = 1, own = 1, same = 1; export default 1",
            "c": 'export const both = 2; export { same } from "./b.js"; export * from "./a.js"',
        },
        [{"own": 0, "same": 1}],
    ),
    "namespace objects": (
        """import * as a from "./a.js"; import * as b from "./a.js";
        log(a === b, Object.getPrototypeOf(a), a[Symbol.toStringTag], Object.isSealed(a), Object.keys(a))""",
        {"a": COUNTER},
        [True, None, "Module", True, ["bump", "n"]],
    ),
    "no statements are joined": (
        """#!/usr/bin/env node
        let x = log
        import "./a.js"
        (log)(1)
        export { x }
        [2].forEach((n) => log(n))
        export { n }
        from "./a.js"
        /3/.test(3) && log(3)
        export
        default
        class {} // comment
        (log)(4)""",
        {"a": COUNTER},
        [1, 2, 3, 4],
    ),
    "keywords that are not statements": (
        """const o = { import: 1, export() { return 2 } }; /* export { x } */ // import "x"
        log(o.import, o.export(), "export", `import ${"import"}`, /export {/.source)""",
        {},
        [1, 2, "export", "import import", "export {"],
    ),
    "syntax that tree-sitter misreads": (
        'import { A } from "./a.js"; log(Object.keys(new A()), A.x)',
        {"a": 'export class A { a\n*b() {} static x = "\0" }'},
        [["a"], "\0"],
    ),
    "import.meta": (
        'import { meta } from "./a.js"; import.meta.x = 1; log(import.meta.x, meta.x)',
        {"a": "export const meta = import . meta"},
        [1, None],
    ),
    "await holds up only its importers": (
        'import { x } from "./a.js"; import "./c.js"; log("main", x)',
        {
            "a": 'import { y } from "./b.js"; log("a"); export const x = y',
            "b": 'log("b"); export const y = await 1; for await (const z of [2]) log(z)',
            "c": 'log("c")',
        },
        ["b", "c", 2, "a", "main", 1],
    ),
    "import() waits for the module": (
        'import "./a.js"; import * as b from "./b.js"; log(b === await import("./x/../" + "b.js"))',
        {"a": 'log((await import("./b.js")).x)', "b": "await 0; await 0; export const x = 1"},
        [1, True],
    ),
    "patched built-ins": (
        'import "./a.js"; import { x } from "./b.js"; log(x, (await import("./b.js")).x)',
        {
            "a": """const generator = Object.getPrototypeOf(function* () {}).prototype;
            generator.next = Array.prototype[Symbol.iterator] = Array.prototype.sort = Object.keys = null;
            Object.prototype.value = Object.defineProperty = null;
            Reflect.apply = Function.prototype.call = null""",
            "b": "export const x = await 1",
        },
        [1, 1],
    ),
}
DEFAULTS = {
    "function () {}": "default",
    "async function* /* c */\n() {}": "default",
    "function named() {}": "named",
    "async function named() {}": "named",
    "class {}": "default",
    "class extends Error {}\n[0].length": "default",
    "class Named {}": "Named",
    "class { static seen = this.name; static name = this.seen + '!' }": "default!",
    "() => {} // comment": "default",
    "async x => x\nlet y": "default",
    "(function () {});": "default",
    "(class Named {})": "Named",
    "(0, () => {})": "",
    "{ name: 'object' }": "object",
    "await { name: 'awaited' }": "awaited",
}


@pytest.mark.parametrize("case", STANDARD)
def test_modules_behave_as_standard(run, case):
    main, others, expected = STANDARD[case]
    assert run(main, **others) == expected


@pytest.mark.parametrize("value", DEFAULTS)
def test_default_exports_are_named(run, value):
    assert run('import d from "./a.js"; log(d.name)', a=f"export default {value}") == [DEFAULTS[value]]


def test_every_run_gets_fresh_modules_without_a_microtask(run):
    main = 'import { n, bump } from "./a.js"; bump(); log(n); async function unused() { await 0 }'
    assert run(main, a=COUNTER, script="log(run('main.js'), run('main.js'))") == [1, 1, None, None]


def test_frozen_builtins_and_factories_suffice(run):
    freeze = """
    const all = new Set([Object, Array, Promise, function* () {}, async function* () {}, factories]);
    for (const value of all) {
      const members = Object.values(Object.getOwnPropertyDescriptors(value)).map((member) => member.value);
      for (const next of [Object.getPrototypeOf(value), ...members]) if (Object(next) === next) all.add(next);
    }
    all.forEach(Object.freeze);"""
    main = 'import f, * as a from "./a.js"; log(f.name, a.toString, await a.constructor, import.meta)'
    exports = "export default function () {} export let toString = 1, constructor; constructor = 2"
    assert run(main, a=exports, script=f"{freeze} run('main.js')") == ["default", 1, 2, {}]


def test_an_awaiting_cycle_ends_before_its_importers_start(run):
    assert run(
        'import "./a.js"; import "./c.js"',
        a='import "./b.js"; await 0; export const x = 1; log("a")',
        b='export { x } from "./a.js"; log("b")',
        c='import { x } from "./b.js"; log("c", x)',
    ) == ["b", "a", "c", 1]


def test_a_failure_stops_the_importers(run):
    main = 'import "./a.js"; log("main")'
    assert run(main, a="throw new Error('no')") == ["threw Error: no"]
    assert run(main, a="await 0; throw new Error('no')") == ["rejected Error: no"]


def test_host_modules(run):
    main = """import * as api from "a:b/c"; import { one } from "a:b/c"; import * as both from "./a.js";
    import { four } from "./a.js";
    log(one(), api.delete(), four(), Object.keys(both), api === await import("a:b/c"))"""
    stars = 'export * from "a:b/c"; export * from "d:e/f"'
    assert run(main, a=stars) == [1, 2, 4, ["delete", "four"], True]
    assert run('import { toString } from "a:b/c"') == [
        'threw SyntaxError: main.js imports "toString", but "a:b/c" does not export it'
    ]


def test_host_imports_are_listed():
    main = 'import { one as x } from "a:b/c"; import "g:h/i"; import { four } from "./a.js"'
    linked = link(Modules("main.js", {"main.js": main, "a.js": 'export * from "d:e/f"'}))
    assert linked.host_imports == {"a:b/c": {"one"}, "d:e/f": {"four"}, "g:h/i": set()}


@pytest.mark.parametrize("specifier", ["./unused.js", "../main.js", "main.js", "d:e/f"])
def test_import_of_anything_else_rejects(run, specifier):
    assert run(f'import("{specifier}").catch((e) => log(e.message))', unused="") == [
        f'main.js cannot import("{specifier}"): '
        "import() only loads modules that the component also imports statically"
    ]


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ('\nimport "./gone.js"', "main.js:2: there is no module './gone.js'"),
        ('import { y } from "./a.js"', "main.js:1: './a.js' does not export 'y'"),
        ('export { y } from "./main.js"', "main.js:1: './main.js' does not export 'y'"),
        ('import { x } from "./all.js"', "main.js:1: './all.js' gets 'x' from more than one `export *`"),
        ("}}, leak() {{", "main.js:1:1: this '}' closes nothing"),
    ],
)
def test_modules_that_do_not_fit_are_refused(main, message):
    stars = 'export * from "./a.js"; export * from "./b.js"'
    with pytest.raises(LinkError) as refusal:
        link(
            Modules(
                "main.js", {"main.js": main, "a.js": "export let x", "b.js": "export let x", "all.js": stars}
            )
        )
    assert str(refusal.value) == message


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\u2028"])
@pytest.mark.parametrize(
    ("path", "shown"), [("lib/é.js", "lib/é.js"), ("my 'lib'\n/a.js", "my%20%27lib%27%0A/a.js")]
)
def test_stack_traces_show_the_place(run, newline, path, shown):
    lines = [
        "\ufeffimport {",
        "  one, // é😀",
        '} from "a:b/c"; //# sourceURL=other.js',
        'export { one as "😀" }; export function fail() { throw new Error() }',
    ]
    main = f"import {{ fail }} from {json.dumps('./' + path)};\ntry {{ fail() }} catch (e) {{ log(e.stack) }}"
    [stack] = run(main, {path: newline.join(lines)})
    assert stack.split("\n")[1:3] == [f"    at fail ({shown}:4:56)", "    at main.js:2:7"]


@pytest.mark.slow
def test_long_chains_need_no_recursion(run):
    chain = {f"m{i}": f'export {{ x }} from "./m{i + 1}.js"' for i in range(1100)}
    deep = "export const x = " + "+".join(["Math.abs(1)"] * 3000)
    assert run('import { x } from "./m0.js"; log(x)', m1100=deep, **chain) == [3000]


@st.composite
def graphs(draw):
    """For each module, the modules that it imports, each with whether it also passes their exports on."""
    size = draw(st.integers(1, 6))
    acyclic = draw(st.booleans())
    edges = st.dictionaries(st.integers(0, size - 1), st.booleans(), max_size=3)
    return [{j: star for j, star in draw(edges).items() if j > i or not acyclic} for i in range(size)]


def visible_from(graph, start):
    found = [start]
    for module in found:
        found += [other for other, star in graph[module].items() if star and other not in found]
    return found


def counting_module(graph, i):
    """Logs and bumps every counter that its imports offer, then declares its own."""
    lines = []
    for j, star in graph[i].items():
        lines.append(f'export * from "./m{j}.js"' if star else "")
        for k in visible_from(graph, j):
            lines.append(f'import {{ n{k} as n{j}_{k}, bump{k} as bump{j}_{k} }} from "./m{j}.js"')
            lines.append(f"log(thrown(bump{j}_{k}) ?? n{j}_{k})")
    return "\n".join([*lines, f"export let n{i} = {i * 100}", f"export function bump{i}() {{ n{i}++ }}"])


@given(graphs())
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
def test_random_graphs_match_a_model(run, graph):
    expected, counters, entered = [], {}, set()

    def evaluate(i):
        entered.add(i)
        for j in graph[i]:
            if j not in entered:
                evaluate(j)
        for k in (k for j in graph[i] for k in visible_from(graph, j)):
            if k in counters:
                counters[k] += 1
            expected.append(counters.get(k, "ReferenceError"))
        counters[i] = i * 100

    evaluate(0)
    assert (
        run('import "./m0.js"', **{f"m{i}": counting_module(graph, i) for i in range(len(graph))}) == expected
    )

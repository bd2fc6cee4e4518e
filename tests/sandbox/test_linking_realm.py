import pytest

from tekhen.deployment.model import Modules
from tekhen.sandbox.linking import link

ORDINARY = """
JSON.stringify(x); new Map(); Promise.all(list); Object.keys(x).length; Date.now()
if (e instanceof Error || typeof fetch === "function" || e instanceof obelisk.ChildError) f()
class A extends Error { constructor() { super(); Error.captureStackTrace(this, this.constructor) } }
list.map(Number).filter(Boolean).map(Math.floor).forEach(console.log)
Object.prototype.hasOwnProperty.call(o, k); Array.prototype.slice.call(o)
obelisk.sleep({ seconds: 1 }); const url = process.env.X ?? process.env[name]
const { A, B } = process.env
const limits = [Math.PI, Number.MAX_SAFE_INTEGER, Infinity], o = { *[Symbol.iterator]() {} }
const kind = e.constructor.name, plain = x.constructor === Object
Foo.prototype.constructor = Foo; Foo.prototype.toString = f; error.name = "x"
const o = { __proto__: null, Array: 1, constructor: Foo }; o.Math = "JSON"; // Array.prototype.x = 1
if (key === "__proto__" || key === "constructor") f()
globalThis.cache ??= {}; globalThis.JSON.parse(text)
function process(x) {} export default process
console[level]("text"); new Intl.NumberFormat("en"); String.raw`a`
import { step } from "a:b/c"; const steps = [step]
import { ChildError } from "obelisk:workflow@1.0.0"; e instanceof ChildError
"""
PATCHING = r"""
Array.prototype.foo = f
Error.stackTraceLimit = 50
Error.stackTraceLimit++
(Math.random) = f
Math["random"] ||= f
delete Array.prototype.at
[Math.random] = [f]
({ a: console.log } = o)
for (Math.x of list);
Object.defineProperty(String.prototype, "x", {})
Object.assign(Math, extras)
const p = Array.prototype
const { prototype } = Array
const all = { Array }
const P = other || Promise
[Array, String].forEach(patch)
patch`${Array}`
globalThis.JSON = other
globalThis[name] = other
globalThis.Array.prototype.foo = f
(function (root) {})(typeof self === "object" ? self : globalThis)
JSON = other
\u0041rray.prototype.foo = f
Array.prototype.push(1)
Math.valueOf().x = 1
Math.__defineGetter__("x", f)
eval(text)
(0, eval)(text)
new Function(text)
[].__proto__.foo = f
[]["__proto__"].foo = f
Object.getPrototypeOf([]).foo = f
[].constructor.prototype.foo = f
f.constructor(text)
const { constructor } = []
const { constructor: A } = []
import { ChildError as E } from "obelisk:workflow@1.0.0"; E.prototype.foo = f
"""


def needs_own_realm(source):
    return link(Modules("main.js", {"main.js": 'import "./lib.js"', "lib.js": source})).needs_own_realm


@pytest.mark.parametrize("source", ORDINARY.strip().splitlines())
def test_ordinary_code_shares_a_realm(source):
    assert not needs_own_realm(source)


@pytest.mark.parametrize("source", PATCHING.strip().splitlines())
def test_code_that_may_patch_builtins_gets_its_own(source):
    assert needs_own_realm(source)

"""Sends awkward values along every path, and reports what the code saw of them."""

from tests.harness.app import App

APP = App()
RECORD = "record { text: string, big: u64, low: s64, real: f64 }"
APP.file(
    "values.js",
    r"""
    const cycle = () => { const loop = {}; loop.text = loop; return loop; };
    const record = (changes) => ({ text: "", big: 0, low: 0, real: 0, ...changes });
    export const VALUES = {
      nul: () => record({ text: "a\0b\u2028\u{10ffff}" }),
      surrogate: () => record({ text: "a\ud800b" }),
      "proto-key": () => record(JSON.parse('{"__proto__": {"text": "x"}}')),
      "proto-text": () => record({ text: "__proto__" }),
      "surrogate-key": () => record({ "\udc00": 1 }),
      "minus-zero": () => record({ big: -0, low: -0, real: -0 }),
      wide: () => record({ big: 2n ** 64n - 1n, low: -(2n ** 63n), real: 2 ** 63 }),
      "too-wide": () => record({ big: 2n ** 64n }),
      "vast-integer": () => record({ real: 10n ** 5000n }),
      nan: () => record({ real: NaN }),
      cycle,
      "cyclic-to-json": () => ({ toJSON() { return { text: this }; } }),
      "throwing-to-json": () => ({ toJSON() { throw new Error("no\0\ud800"); } }),
      "to-json-throws-itself": () => ({ toJSON() { throw this; }, toString() { throw this; } }),
      "revoked-proxy": () => { const { proxy, revoke } = Proxy.revocable({}, {}); revoke(); return proxy; },
      deep: () => { let value = []; for (let i = 0; i < 1000; i++) value = [value]; return value; },
      enormous: () => record({ text: "é".repeat(2_000_000) }),
    };
    export const ERRORS = {
      nul: () => new Error("a\0b"),
      surrogate: () => new Error("a\ud800b"),
      enormous: () => new Error("\u{1f600}".repeat(2_000_000)),
      "throwing-message": () => Object.defineProperty(new Error(), "message", { get() { throw this; } }),
      "throwing-stack": () => Object.defineProperty(new Error("x"), "stack", { get() { throw this; } }),
      symbol: () => Symbol("\ud800"),
      cycle,
      "to-json-throws-itself": VALUES["to-json-throws-itself"],
      "revoked-proxy": VALUES["revoked-proxy"],
    };
    const exactly = (_, value) =>
      typeof value === "bigint" ? `${value}n` : Object.is(value, -0) ? "-0" : value;
    export const show = (value) => JSON.stringify(value, exactly);
    export function attempt(action) {
      try {
        return show(action());
      } catch (error) {
        return `refused: ${error.message.toWellFormed().slice(0, 300)}`;
      }
    }
    """,
)
_HEAD = """
import { ERRORS, VALUES, attempt, show } from "./values.js";
"""
_NAME, _VALUE, _RETURNS = {"name": "string"}, {"value": RECORD}, f"result<{RECORD}, string>"


def _both(name, code, params, returns):
    return [
        APP.activity(f"t:odd/act.{name}", _HEAD + code, params, returns, max_retries=0),
        APP.workflow(f"t:odd/flow.{name}", _HEAD + code, params, returns),
    ]


ECHOES = _both("echo", "export default (value) => value", _VALUE, _RETURNS)
SHOWS = _both("show", "export default show", _VALUE, "result<string>")
GIVERS = _both("give", "export default (name) => VALUES[name]()", _NAME, _RETURNS)
THROWERS = _both("raise", "export default (name) => { throw ERRORS[name](); }", _NAME, "result<_, string>")
LOGGERS = _both(
    "log",
    """export default () => {
      for (const make of [...Object.values(VALUES), ...Object.values(ERRORS)]) console.log(make());
      console.log("a\\0b\\ud800", -0, 2n ** 64n);
    }""",
    None,
    "result",
)
ASK = APP.stub("t:odd/act.ask", None, _RETURNS)

# The sleep makes an evicted workflow come to every verdict a second time, from its history.
PASS_ON = APP.workflow(
    "t:odd/flow.pass-on",
    _HEAD
    + f"""
    export default function (name) {{
      const set = obelisk.createJoinSet();
      const seen = [
        attempt(() => obelisk.call("{ECHOES[0]}", [VALUES[name]()])),
        attempt(() => (set.submit("{ECHOES[1]}", [VALUES[name]()]), set.joinNext())),
        attempt(() => (obelisk.stub(set.submit("{ASK}", []), {{ ok: VALUES[name]() }}), set.joinNext())),
        attempt(() => obelisk.call("{GIVERS[0]}", [name])),
      ];
      attempt(() => obelisk.schedule(obelisk.executionIdGenerate(), "{ECHOES[0]}", [VALUES[name]()]));
      obelisk.sleep();
      return seen;
    }}
    """,
    _NAME,
    "result<list<string>, string>",
)
AWAIT_ANSWER = APP.workflow(
    "t:odd/flow.await-answer", _HEAD + f'export default () => show(obelisk.call("{ASK}", []))'
)
NAMES = APP.workflow(
    "t:odd/flow.names",
    _HEAD
    + f"""
    export default function () {{
      const set = obelisk.createJoinSet(), seen = [];
      for (const name of ["a\\0b", "\\ud800", "__proto__", "t:odd/act.\\ud800", "x".repeat(2_000_000)]) {{
        seen.push(
          attempt(() => obelisk.createJoinSet({{ name }})),
          attempt(() => obelisk.call(name, [])),
          attempt(() => set.submit(name, [])),
          attempt(() => obelisk.schedule(name, "{LOGGERS[0]}", [])),
          attempt(() => obelisk.schedule(obelisk.executionIdGenerate(), name, [])),
          attempt(() => obelisk.stub(name, {{ ok: null }})),
          attempt(() => obelisk.getResult(name)),
        );
      }}
      obelisk.sleep(null, "constructor");
      return seen;
    }}
    """,
    None,
    "result<list<string>, string>",
)
TIMES = APP.workflow(
    "t:odd/flow.times",
    _HEAD
    + f"""
    export default function () {{
      const set = obelisk.createJoinSet();
      const last = Date.UTC(9999, 11, 31, 23, 59, 59, 999);
      const times = [
        new Date(-8.64e15), {{ at: {{ seconds: 0 }} }}, {{ milliseconds: -0 }}, new Date(last),
        {{ days: 2_800_000 }}, new Date(last + 1), new Date(8.64e15), {{ days: 1e308 }},
        {{ seconds: 2n ** 64n }}, new Date(NaN),
      ];
      const seen = times.map((when) => attempt(() => {{
        set.submitDelay(when);
        obelisk.schedule(obelisk.executionIdGenerate(), "{GIVERS[0]}", ["nul"], when);
        return true;
      }}));
      return [...seen, obelisk.sleep(times[0]).toISOString()];
    }}
    """,
    None,
    "result<list<string>, string>",
)

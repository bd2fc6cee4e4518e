"""One application in two versions. Each workflow shows one way in which code can change."""

from tests.harness.app import App


def flow(name):
    return f"t:up/flow.{name}"


def app_in(version, *, marker=None):
    """A `marker` makes another deployment with the same code."""
    app, old = App(), version == "old"

    def either(before, after):
        return before if old else after

    def add(name, body, params=None, imports="", **keys):
        head = f'import {{ reply }} from "t:up/person"; import {{ echo }} from "t:up/work"; {imports}'
        app.workflow(flow(name), f"{head}\nexport default function (arg) {{\n{body}\n}}\n", params, **keys)

    app.stub("t:up/person.reply")
    app.stub("t:up/person.rate", returns=either("result<u32, string>", "result<string, string>"))
    app.activity("t:up/work.echo", "export default (text) => text", {"text": "string"})
    shape = either(("7", "u32"), ("({ n: 7 })", "record { n: u32 }"))
    app.activity("t:up/work.shape", f"export default () => {shape[0]}", returns=f"result<{shape[1]}, string>")
    app.activity(f"t:up/work.{either('dropped', 'added')}", f"export default () => '{version} only'")
    if marker:
        app.activity(f"t:up/work.{marker}", "export default () => ''")

    wait, done = "reply();", f"return '{version}';"
    differ = f"echo('{version}');\n{wait} {done}"
    add("same", f"{wait} return echo('same');")
    add("fits", f"console.log('{version} before'); {wait} console.log('{version} after'); {done}")
    add("diverges", f"echo('{version}');\n{wait} console.log('{version}'); {wait} {done}")
    add("returns-early", either(f"{wait} {done}", done))
    add("throws", either(f"{wait} {done}", f"\nnull.field; {wait} {done}"))
    add("mistypes", f"{wait} " + either(done, "return 5;"))
    add("reshaped", f"const n = obelisk.call('t:up/work.shape', []); {wait} return `{version} ${{n + 1}}`;")
    add("resigned", f"{wait} {done}", returns=either("result<string, string>", "result<string>"))
    add("twice", f"{wait} {wait} {done}")
    add("unstarted", f"return echo('{version}');")
    add("parent", f"return `{version} parent, ${{obelisk.call('{flow('fits')}', [])}} child`;")
    add(
        "probes",
        f"let got = 'refused'; try {{ got = obelisk.call('t:up/work.added', []) }} catch {{}} "
        f"{wait} return `{version} ${{got}}`;",
    )
    add(
        "closes",
        f"const set = obelisk.createJoinSet(); set.submit('{flow('same')}', []); set.close(); {done}",
    )
    add(
        "rates",
        f"{wait} rateStub(arg, {{ ok: {either('5', repr('five'))} }}); {done}",
        {"id": "string"},
        'import { rateStub } from "t:up-obelisk-stub/person";',
    )
    add("asks", "return `${obelisk.call('t:up/person.rate', [])}`;")
    add("by-name", differ, exec={"locking_strategy": "by_ffqns"})
    add("pinned", f"{wait} {done}", exec={"locking_strategy": "by_component_digest"})
    add("manual", f"{wait} {done}")
    add("manual-diverges", differ)
    if old:
        add("removed", f"{wait} return obelisk.call('t:up/work.dropped', []);")

    add(
        "buggy",
        f"obelisk.createJoinSet().submitDelay({{ days: 1 }}); console.log('got', echo('x'));\n"
        f"{either('null.field;', '')} return echo('y');",
    )
    add("sleepy-cancellable", "try { obelisk.sleep({ days: 1 }); } catch { return echo('caught'); }")
    add(
        "long",
        "let sum = 0; for (let i = 0; i < 1500; i++) { sum += Date.now() > 0; console.log(i); } "
        "return `${sum}`;",
    )
    add(
        "stepped",
        f"""console.log('first'); const set = obelisk.createJoinSet();
        set.submit('t:up/work.echo', ['a']); set.submitDelay({{ milliseconds: 1 }});
        obelisk.schedule(obelisk.executionIdGenerate(), 't:up/work.echo', ['later']);
        console.log('second'); const b = echo('b'); set.close(); return b + ' {version}';""",
    )
    return app

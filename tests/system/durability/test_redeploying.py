"""Restarts with another `-d`, while workflows are unfinished."""

import pytest

from tests.harness.app import App
from tests.harness.engine import failure_of

FLOW = "t:deploy/flow.main"


def versioned_app(version, *, changed_returns="result<string, string>"):
    app = App()
    app.stub("t:deploy/person.reply")
    app.activity("t:deploy/work.same", f"export default () => 'same {version}'")
    app.activity(
        "t:deploy/work.changed", f"export default () => 'changed {version}'", returns=changed_returns
    )
    app.workflow("t:deploy/flow.child", f"export default () => 'child {version}'")
    app.workflow(
        FLOW,
        f"""
        export default function main() {{
          obelisk.call("t:deploy/person.reply", []);
          const parts = ["work.same", "work.changed", "flow.child"];
          const results = parts.map((part) => obelisk.call(`t:deploy/${{part}}`, []));
          return ["main {version}", ...results].join(", ");
        }}
        """,
        exec={"locking_strategy": "by_component_digest"},
    )
    return app


def by_name_app(first_call):
    app = App()
    app.stub("t:deploy/person.reply")
    app.stub("t:deploy/person.shrug")
    app.workflow(
        FLOW,
        f"""
        export default function main() {{
          const side = obelisk.createJoinSet({{ name: "side" }});
          side.submit("t:deploy/person.reply", []);
          try {{
            return obelisk.call("t:deploy/person.{first_call}", []);
          }} catch {{
            return "caught";
          }} finally {{
            console.log("finally");
          }}
        }}
        """,
        exec={"locking_strategy": "by_ffqns"},
    )
    return app


@pytest.fixture
def deploy(server, engine, tmp_path):
    def restart_with(app):
        if server.is_running:
            server.stop()
        server.start("-d", app.write(tmp_path / "app"))
        return engine.get("/v1/deployment-id")

    return restart_with


def waiting_run(engine):
    run = engine.submit(FLOW)
    engine.wait_for(f"{run}.o:1-reply_1")
    return run


def finish(engine, run):
    assert engine.answer(f"{run}.o:1-reply_1", ok="go").status == 200
    return engine.result(run)


@pytest.mark.slow
def test_unfinished_workflows_keep_their_code_across_deployments(deploy, server, engine):
    first = deploy(versioned_app(1))
    old = waiting_run(engine)

    second = deploy(versioned_app(2, changed_returns="result<string>"))
    assert second != first
    server.kill()
    server.start()
    assert engine.get("/v1/deployment-id") == second
    assert finish(engine, old) == {"ok": "main 1, same 2, changed 1, child 2"}
    assert finish(engine, waiting_run(engine)) == {"ok": "main 2, same 2, changed 2, child 2"}
    newer = waiting_run(engine)

    assert deploy(versioned_app(1)) == first
    assert finish(engine, newer) == {"ok": "main 2, same 1, changed 2, child 1"}
    assert finish(engine, waiting_run(engine)) == {"ok": "main 1, same 1, changed 1, child 1"}


def test_changed_code_that_takes_over_by_name_fails_as_nondeterministic(deploy, engine):
    deploy(by_name_app("reply"))
    run = waiting_run(engine)
    deploy(by_name_app("shrug"))

    failure = failure_of(finish(engine, run))
    assert failure["kind"] == "nondeterminism_detected"
    for part in ("version 4", "reply", "shrug"):
        assert part in failure["detail"]
    assert engine.logs(run) == []
    assert failure_of(engine.result(f"{run}.n:side_1"))["kind"] == "cancelled"

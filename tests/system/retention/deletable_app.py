"""An app whose runs are deleted, and what its tests ask of a server."""

from tests.harness.app import App
from tests.harness.engine import path_of

APP = App()
ECHO = APP.activity(
    "t:d/work.echo", "export default (text) => { console.log(text); return text; }", {"text": "string"}
)
FAIL = APP.activity("t:d/work.fail", "export default () => { throw 'no'; }", max_retries=0)
HANG = APP.activity(
    "t:d/work.hang",
    "export default () => new Promise((end) => setTimeout(end, 1e6))",
    exec={"lock_expiry": {"minutes": 10}},
)
REPLY = APP.stub("t:d/person.reply")
PASS_ON = APP.workflow(
    "t:d/flow.pass-on",
    f"export default (it) => {{ obelisk.sleep({{milliseconds: 1}}); return obelisk.call('{ECHO}', [it]); }}",
    {"text": "string"},
)
ASK = APP.workflow("t:d/flow.ask", f"export default () => obelisk.call('{REPLY}', [])")
WAIT = APP.workflow("t:d/flow.wait", f"export default () => obelisk.call('{HANG}', [])")


def finished(engine, ffqn=PASS_ON, *params, **fields):
    run = engine.submit(ffqn, *params, **fields)
    engine.result(run)
    return run


def delete(engine, execution_id, **query):
    return engine.request("DELETE", path_of(execution_id).replace("/v1", "/v1/admin"), **query)


def status_code(engine, execution_id):
    return engine.request("GET", path_of(execution_id, "status")).status


def listed(engine, **filters):
    return [each["execution_id"] for each in engine.get("/v1/executions", length=1000, **filters)][::-1]

"""The small functions that the tests of the engine's rules have in common."""

from datetime import datetime
from textwrap import dedent

from tests.harness.app import App
from tests.harness.engine import failure_of

ASK = "t:cast/people.ask"
ECHO = "t:cast/work.echo"
FAIL = "t:cast/work.fail"
HANG = "t:cast/work.hang"
STUBBORN = "t:cast/flow.stubborn"
YIELDING = "t:cast/flow.yielding-cancellable"
BLOCKED = "blocked_by_join_set"
UNKNOWN = "E_01ARZ3NDEKTSV4RRFFQ69G5FAV"

_PRELUDE = f"""
const ASK = "{ASK}", ECHO = "{ECHO}", FAIL = "{FAIL}", HANG = "{HANG}";
const STUBBORN = "{STUBBORN}", YIELDING = "{YIELDING}", NEVER = {{ days: 365 }};
const {{ call, sleep, stub, schedule }} = obelisk;
const named = name => obelisk.createJoinSet({{ name }});
const attempt = code => {{ try {{ return String(code()); }} catch (error) {{ return error.message; }} }};
// Blocks until the test calls `release` with this name.
const hold = name => {{ const set = named(name); set.submit(ASK, []); return set.joinNext(); }};
"""


class SharedFunctions(App):
    def __init__(self):
        super().__init__()
        self.stub(ASK)
        self.activity(ECHO, "export default text => text", {"text": "string"})
        self.activity(FAIL, "export default text => { throw text; }", {"text": "string"}, max_retries=0)
        self.activity(
            HANG,
            "export default () => new Promise(resolve => setTimeout(resolve, 3_600_000))",
            exec={"lock_expiry": {"hours": 2}},
        )
        self.flow("stubborn", "return hold('gate');")
        self.flow("yielding-cancellable", "return hold('gate');")

    def flow(self, name, body, returns="result<string, string>", keys=None, **params):
        """A workflow from the body of an async function, which can use the prelude's names."""
        source = f"{_PRELUDE}export default async function ({', '.join(params)}) {{\n{dedent(body)}\n}}"
        return self.workflow(f"t:cast/flow.{name}", source, params, returns, **(keys or {}))


def release(engine, run, name="gate", value="go"):
    reply = engine.answer(f"{run}.n:{name}_1", ok=value)
    assert reply.status == 200, reply


def held(engine, run, name="gate"):
    """Waits until `run` is blocked in `hold(name)`."""
    engine.wait_for(f"{run}.n:{name}_1")
    return engine.wait_for(run, BLOCKED)


def delay_of(run, member):
    return f"Delay_{run[2:]}.{member}"


def kind_of(engine, run):
    """Waits for a run that must fail."""
    return failure_of(engine.result(run))["kind"]


def answered(engine, run):
    """The last part of each member's id, in the order of their responses. Delays start with `Delay`."""
    return [
        "Delay " * ("delay_id" in each) + (each.get("delay_id") or each["child_execution_id"]).split(".")[-1]
        for each in engine.responses(run)
    ]


def recorded(engine, run, name):
    """The fields of the events of one name, each with its `created_at`."""
    events = [each for each in engine.events(run) if isinstance(each["event"], dict)]
    return [
        each["event"][name] | {"created_at": each["created_at"]} for each in events if name in each["event"]
    ]


def messages(engine, run):
    return [message for _, message in engine.logs(run, direction="newer")]


def instant(text):
    return datetime.fromisoformat(text)

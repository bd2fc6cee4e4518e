"""`execution tree`: an execution and its descendants, with states and durations."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from tekhen.api.limit_forms import waiting_text
from tekhen.api.text_forms import readable_time
from tekhen.cli.colours import DIM, clipped, is_terminal, painted
from tekhen.cli.commands.messages import unconsumed_text
from tekhen.cli.connection import connect, persistently, server_options
from tekhen.cli.execution_ids import id_argument
from tekhen.cli.follow import last_status, seconds_of, seconds_taken
from tekhen.cli.options import json_option
from tekhen.cli.terminal import duration, say_json
from tekhen.client import Client
from tekhen.http_client import Shape, is_finished, path_of

_POLL_S = 0.3
_RECENT = {"direction": "older", "length": 200}
# Each takes a request or two, so in a large tree only the first few get a reason.
_REASONS_AT_MOST = 50
_COLOURS = {"ok": "green", "err": "red", "failed": "red", "running": "cyan"}


class Row(NamedTuple):
    execution: Shape
    branch: str  # the lines that lead to it, and its name among its siblings
    state: str

    def line(self) -> str:
        execution = self.execution
        seconds = (
            seconds_taken(execution)
            if is_finished(execution)
            else time.time() - seconds_of(execution["created_at"])
        )
        colour = _COLOURS.get(self.state.partition(":")[0].partition(",")[0], "yellow")
        return painted(self.branch, execution["ffqn"], (self.state, colour), (f"({duration(seconds)})", DIM))


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep it up to date until all of it has finished.")
@json_option
@server_options
def tree(execution_id: str, follow: bool, as_json: bool) -> None:
    """Print an execution and its descendants, with states and durations."""
    shown: dict[str, str] = {}
    with connect(execution_id) as client:
        while True:
            began = time.monotonic()
            rows = persistently(client, lambda: list(_rows(client, execution_id)), reconnect=follow)
            is_last = not follow or all(is_finished(row.execution) for row in rows)
            changed = [row for row in rows if shown.get(row.execution["execution_id"]) != row.state]
            shown = {row.execution["execution_id"]: row.state for row in rows}
            if as_json:
                for row in changed:
                    say_json({**row.execution, "summary": row.state})
            elif follow and is_terminal():
                click.clear()
                print("\n".join(map(Row.line, rows) if is_last else _screenful(rows)), flush=True)
            elif changed:
                print("\n".join(map(Row.line, changed)), flush=True)
            if is_last:
                return
            time.sleep(max(_POLL_S, 2 * (time.monotonic() - began)))  # A large tree is asked for less often.


def _screenful(rows: list[Row]) -> list[str]:
    room = max(shutil.get_terminal_size().lines - 2, 1)
    kept = rows if len(rows) <= room else [row for row in rows if not is_finished(row.execution)][:room]
    return [*map(Row.line, kept), *([f"… and {len(rows) - len(kept)} more"] if kept is not rows else [])]


def _descendants(client: Client, top_id: str) -> defaultdict[str, list[Shape]]:
    """By parent, newest first."""
    children: defaultdict[str, list[Shape]] = defaultdict(list)
    listed = client.pages(
        "/executions", key="execution_id", execution_id_prefix=f"{top_id}.", show_derived=True
    )
    for execution in listed:
        children[execution["execution_id"].rpartition(".")[0]].append(execution)
    return children


def _rows(client: Client, top_id: str) -> Iterator[Row]:
    top = client.status(top_id)
    children = _descendants(client, top_id)
    reasons_left = _REASONS_AT_MOST
    stack: list[tuple[Shape, str, str]] = [(top, top_id, "")]
    while stack:
        execution, branch, indent = stack.pop()
        is_queued = execution.get("waiting_for", {}).get("limit") not in (None, "parent")
        if is_queued and execution is not top and reasons_left:
            reasons_left -= 1
            execution = client.status(execution["execution_id"])  # A list does not say how many are ahead.
        state, read_reason = _state(execution), _reason_reader(execution)
        if read_reason and reasons_left:
            reasons_left -= 1
            state += read_reason(client, execution)
        if unconsumed := unconsumed_text(client, execution):
            state += f", {unconsumed}"
        yield Row(execution, branch, state + _retry_note(execution))
        if "continued_as" in execution:  # The runs in between are left out.
            last = last_status(client, execution["execution_id"])
            children[execution["execution_id"]].insert(0, last)
            children.update(_descendants(client, last["execution_id"]))
        for index, child in enumerate(children[execution["execution_id"]]):
            name = child["execution_id"].rpartition(".")[2]
            stack.append(
                (child, f"{indent}{'├' if index else '└'}─ {name}", indent + ("│  " if index else "   "))
            )


def _state(execution: Shape) -> str:
    state = execution["pending_state"]
    match state:
        case _ if "continued_as" in execution:
            return "continued"
        case {"result_kind": "ok"}:
            return "ok"
        case {"result_kind": {"err": "error"}}:
            return "err"
        case {"result_kind": {"err": {"execution_failure": kind}}}:
            return f"failed: {kind}"
        case {"status": "paused", "error": error}:
            return f"paused: {clipped(error, 100)}"
        case {"status": "locked"}:
            return "running"
        case {"status": "blocked_by_join_set"}:
            return f"{'closing' if state['closing'] else 'blocked on'} {state['join_set_id']}"
        case {"status": "pending_at"} if "waiting_for" in execution:
            return f"waiting for {waiting_text(execution['waiting_for'])}"
        case {"status": "pending_at"} if execution["component_type"] == "activity_stub":
            return "waiting for an answer"
        case {"status": "pending_at"} if seconds_of(state["scheduled_at"]) > time.time():
            return f"due at {readable_time(state['scheduled_at'])}"
        case {"status": "pending_at"}:
            return "waiting for its turn"
    return str(state["status"])


def _retry_note(execution: Shape) -> str:
    if execution.get("kept"):
        return ", kept"
    if "." in execution["execution_id"]:
        return ""
    links = (("retry_of", "a retry of"), ("retried_as", "retried as"), ("continued_from", "continued from"))
    return "".join(f", {words} {execution[key]}" for key, words in links if key in execution)


def _reason_reader(execution: Shape) -> Callable[[Client, Shape], str] | None:
    state = execution["pending_state"]
    if "waiting_for" in execution:
        return None
    if state["status"] == "blocked_by_join_set":
        return _awaited_delay
    return _last_failure if state.get("last_lock") and execution["component_type"] != "workflow" else None


def _recent_events(client: Client, execution: Shape) -> list[Shape]:
    page = client.request("GET", f"{path_of(execution['execution_id'])}/events", None, **_RECENT)
    return [event["event"] for event in page["events"]]


def _awaited_delay(client: Client, workflow: Shape) -> str:
    expiries = {}
    for event in _recent_events(client, workflow):
        match event:
            case {"history_event": {"event": {"join_set_id": join_set, "request": {"delay_id": _} as delay}}}:
                if join_set == workflow["pending_state"]["join_set_id"]:
                    expiries[delay["delay_id"]] = delay["expires_at"]
    if expiries:
        page = client.request("GET", f"{path_of(workflow['execution_id'])}/responses", None, **_RECENT)
        for response in page["responses"]:
            expiries.pop(response["event"]["event"]["event"].get("delay_id"), None)
    return f", with a delay due at {readable_time(min(expiries.values()))}" if expiries else ""


def _last_failure(client: Client, activity: Shape) -> str:
    match _recent_events(client, activity)[-1]:
        case {"temporarily_failed": failure}:
            return f", to retry after {clipped(failure.get('detail') or failure['reason'], 100)}"
        case {"temporarily_timed_out": _}:
            return ", to retry after a timeout"
    return ""

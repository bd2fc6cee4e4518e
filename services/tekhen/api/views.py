"""Records as the REST API shows them. Users' values are embedded unparsed, so dump views with orjson."""

from __future__ import annotations

import hashlib
from base64 import b64encode
from typing import TYPE_CHECKING, Literal, assert_never

from msgspec import Raw
from orjson import Fragment

from tekhen.api.limit_forms import waiting_view
from tekhen.api.times import format_time
from tekhen.formats import history, ids
from tekhen.formats.catalog import FunctionKind
from tekhen.formats.messages import StoredMessage
from tekhen.formats.rows import Execution, Outcome, StoredLine
from tekhen.formats.values import Arm, Failure, HttpTrace, Ok, Refusal, Result, When
from tekhen.protocol import intake

if TYPE_CHECKING:
    from tekhen.api.shapes import events, executions, steps, values

COMPONENT_TYPES: dict[FunctionKind, values.ComponentType] = {
    "workflow": "workflow",
    "activity": "activity",
    "external": "activity",
    "stub": "activity_stub",
    "webhook": "webhook_endpoint",
    "cron": "cron",
}


def result_view(result: Result) -> values.Result:
    if isinstance(result, Failure):
        failure = _failure(result)
        return {"execution_failure": failure, "execution_failed": failure}
    return {"ok": Fragment(result.value)} if isinstance(result, Ok) else {"err": Fragment(result.value)}


def execution_view(execution: Execution, ahead: int | None = None) -> executions.ExecutionStatus:
    view: executions.ExecutionStatus = {
        "execution_id": execution.id,
        "ffqn": execution.ffqn,
        "pending_state": _pending_state(execution),
        "created_at": format_time(execution.created_us),
        "first_scheduled_at": format_time(execution.first_scheduled_us),
        "component_digest": execution.component_digest,
        "component_type": COMPONENT_TYPES[execution.kind],
        "deployment_id": execution.deployment_id,
    }
    add_retry_origin(view, execution)
    if execution.retried_as is not None:
        view["retried_as"] = execution.retried_as
    if execution.continued_from is not None:
        view["continued_from"] = execution.continued_from
    if execution.continued_as is not None:
        view["continued_as"] = execution.continued_as
    if execution.mailbox_id is not None:
        view["received_messages"] = True
    if execution.admission is not None and (place := execution.waits_at):
        view["waiting_for"] = waiting_view(place.gate, ahead)
    elif execution.waits_for == "parent":
        view["waiting_for"] = {"limit": "parent"}
    return view


def followed_view(known_id: str, last_run: Execution) -> executions.ExecutionStatus:
    """The status of an execution's last run, under the id that its follower knows."""
    view = execution_view(last_run)
    if last_run.id != known_id:
        view["execution_id"], view["last_run"] = known_id, last_run.id
    return view


def add_retry_origin(view: executions.RetryOrigin, execution: Execution) -> None:
    if execution.retry_of is not None:
        view["retry_of"] = execution.retry_of
    if execution.known_as is not None:
        view["known_as"] = execution.known_as
    if execution.is_kept:
        view["kept"] = True


def finished_status_view(execution: Execution, result: Result) -> executions.FinishedStatus:
    return {
        "created_at": format_time(execution.created_us),
        "scheduled_at": format_time(execution.first_scheduled_us),
        "finished_at": format_time(execution.finished_us),
        "value": result_view(result),
    }


def event_view(execution: Execution, version: int, entry: history.Entry) -> events.Event:
    view: events.Event = {
        "created_at": format_time(entry.at_us),
        "event": _event(execution, entry),
        "version": version,
    }
    if isinstance(entry, history.Attributed) and entry.by is not None:
        view["by"] = entry.by
    return view


def response_view(owner_id: str, cursor: int, response: history.Response) -> executions.Response:
    answer: executions.ChildExecutionFinished | executions.DelayEnded
    if isinstance(response, history.ChildFinished):
        answer = {
            "type": "child_execution_finished",
            "child_execution_id": ids.child_id(owner_id, response.join_set, response.number),
            "finished_version": response.finished_version,
            "result": typed_result_view(response.result),
        }
    else:
        answer = {
            "type": "delay_finished",
            "delay_id": ids.delay_id(owner_id, response.join_set, response.number),
            "result": {"Err": None} if response.cancelled else {"Ok": None},
        }
    addressed: executions.AddressedResponse = {"join_set_id": response.join_set, "event": answer}
    return {"cursor": cursor, "event": {"created_at": format_time(response.at_us), "event": addressed}}


def message_view(message: StoredMessage) -> executions.WaitingMessage:
    return {
        "cursor": message.number,
        "stub": message.stub,
        "result": _arm_view("ok" if isinstance(message.result, Ok) else "err", message.result.value),
        "message_id": message.message_id,
        "sent_at": format_time(message.sent_us),
        "by": message.by,
    }


def _arm_view(arm: Arm, value: str) -> values.OkResult | values.ErrResult:
    return {"ok": Fragment(value)} if arm == "ok" else {"err": Fragment(value)}


def log_view(line: StoredLine) -> executions.Log:
    created_at = format_time(line.at_us)
    place: executions.LogPlace = {
        "cursor": created_at,
        "run_id": line.run_id,
        "execution_id": line.execution_id,
        "created_at": created_at,
    }
    match line.level:
        case "stdout" | "stderr" as stream:
            return {
                **place,
                "type": "stream",
                "stream_type": stream,
                "payload": b64encode(line.payload).decode(),
            }
        case level:
            return {**place, "type": "log", "level": level, "message": line.message}


def _failure(failure: Failure) -> values.ExecutionFailure:
    view: values.ExecutionFailure = {"kind": failure.kind}
    if failure.reason is not None:
        view["reason"] = failure.reason
    if failure.detail is not None:
        view["detail"] = failure.detail
    return view


def typed_result_view(result: Result) -> values.TypedResult:
    if isinstance(result, Failure):
        return {"execution_failure": _failure(result)}
    typed: values.TypedValue | None = None
    if result.type is not None:
        typed = {"type": result.type, "value": Fragment(result.value)}
    return {"ok": typed} if isinstance(result, Ok) else {"err": typed}


def _pending_state(execution: Execution) -> executions.PendingState:
    if execution.outcome is not None:
        return {
            "status": "finished",
            "version": execution.version,
            "finished_at": format_time(execution.finished_us),
            "result_kind": _result_kind(execution.outcome),
        }
    if execution.cancelling or execution.paused:
        return _held_state(execution)
    if execution.phase == "pending":
        return {"status": "pending_at", **_pending_at(execution)}
    if execution.phase == "locked":
        return {"status": "locked", **_locked_by(execution)}
    return {"status": "blocked_by_join_set", **_blocked_by(execution)}


def _held_state(execution: Execution) -> executions.HeldState:
    state: executions.HeldState = {"status": "cancelling" if execution.cancelling else "paused"}
    if execution.paused and execution.error is not None:
        state["error"] = execution.error
    if execution.phase == "pending":
        state["PendingAt"] = _pending_at(execution)
    elif execution.phase == "locked":
        state["Locked"] = _locked_by(execution)
    else:
        state["BlockedByJoinSet"] = _blocked_by(execution)
    return state


def _result_kind(outcome: Outcome) -> Literal["ok"] | executions.KindOfError:
    if outcome == "ok":
        return "ok"
    if outcome == "err":
        return {"err": "error"}
    return {"err": {"execution_failure": outcome}}


def _lock(execution: Execution) -> executions.Lock | None:
    run = execution.run
    return None if run is None else {"executor_id": run.executor_id, "run_id": run.run_id}


def _pending_at(execution: Execution) -> executions.PendingAt:
    return {"scheduled_at": format_time(execution.scheduled_us), "last_lock": _lock(execution)}


def _locked_by(execution: Execution) -> executions.LockedBy:
    return {"locked_by": _lock(execution), "lock_expires_at": format_time(execution.lock_expires_us)}


def _blocked_by(execution: Execution) -> executions.BlockedBy:
    return {
        "join_set_id": execution.blocked_on,
        "lock_expires_at": format_time(execution.lock_expires_us),
        "closing": execution.closing is not None,
    }


def _event(execution: Execution, entry: history.Entry) -> events.EventContent:
    match entry:
        case history.Created():
            return {"created": _created(execution, entry)}
        case history.Locked():
            return {"locked": _locked(execution, entry)}
        case history.Unlocked():
            retry_at = format_time(entry.retry_us or entry.at_us)
            return {"unlocked": {"backoff_expires_at": retry_at, "reason": entry.reason}}
        case history.TemporarilyFailed():
            return {"temporarily_failed": {**_retry(entry), "reason": entry.reason, "detail": entry.detail}}
        case history.TemporarilyTimedOut():
            return {"temporarily_timed_out": _retry(entry)}
        case history.Paused():
            return "paused"
        case history.PausedOnFailure():
            traces = _traces(entry.traces)
            return {
                "paused_on_failure": {
                    "error": entry.error,
                    "detail": entry.detail,
                    "http_client_traces": traces,
                }
            }
        case history.BackoffSkipped():
            return "backoff_skipped"
        case history.Unpaused():
            return "unpaused"
        case history.CancellationRequested():
            return "cancellation_requested"
        case history.UpgradeFinished():
            return {"component_upgrade_finished": _upgrade_finished(entry)}
        case history.Finished():
            finish: events.Finish = {
                "retval": typed_result_view(entry.result),
                "http_client_traces": _traces(entry.traces),
            }
            if entry.continued_as is not None:
                finish["continued_as"] = entry.continued_as
            return {"finished": finish}
        case _:
            return {"history_event": {"event": _step(execution.id, entry)}}


def _created(execution: Execution, entry: history.Created) -> events.Creation:
    membership = ids.membership(execution.id)
    view: events.Creation = {
        "ffqn": entry.ffqn,
        "params": Fragment(entry.params),
        "parent": None if membership is None else [membership.owner_id, membership.join_set],
        "scheduled_at": format_time(entry.scheduled_us),
        "component_id": _component_id(execution, entry),
        "deployment_id": entry.deployment_id,
        "metadata": entry.metadata,
        "scheduled_by": entry.scheduled_by,
    }
    add_retry_origin(view, execution)
    if execution.continued_from is not None:
        view["continued_from"] = execution.continued_from
    if entry.idempotency_key is not None:
        view["idempotency_key"] = entry.idempotency_key
    return view


def _locked(execution: Execution, entry: history.Locked) -> events.Locking:
    backoff = _duration(entry.retry_backoff_ms)
    return {
        "component_id": _component_id(execution, entry),
        "executor_id": entry.run.executor_id,
        "deployment_id": entry.deployment_id,
        "run_id": entry.run.run_id,
        "lock_expires_at": format_time(entry.expires_us),
        "retry_config": {"max_retries": entry.max_retries, "retry_exp_backoff": backoff},
    }


def _component_id(execution: Execution, entry: history.Created | history.Locked) -> values.ComponentId:
    return {
        "component_type": COMPONENT_TYPES[execution.kind],
        "name": entry.component_name,
        "component_digest": entry.component_digest,
    }


def _upgrade_finished(entry: history.UpgradeFinished) -> events.Upgrade:
    outcome: events.UpgradeSucceeded | events.UpgradeFailed
    if entry.failure:
        outcome = {"type": "failed", "reason": entry.failure}
    elif entry.cause == "auto":
        outcome = {"type": "success", "reason": {"type": "auto"}}
    else:
        outcome = {"type": "success", "reason": {"type": "manual", "force": entry.cause == "forced"}}
    return {
        "component_digest": entry.component_digest,
        "deployment_id": entry.deployment_id,
        "outcome": outcome,
    }


def _retry(entry: history.TemporarilyFailed | history.TemporarilyTimedOut) -> events.Retry:
    return {"backoff_expires_at": format_time(entry.retry_us), "http_client_traces": _traces(entry.traces)}


def _traces(traces: tuple[HttpTrace, ...]) -> list[events.Trace] | None:
    return [_trace(trace) for trace in traces] or None


def _trace(trace: HttpTrace) -> events.Trace:
    request: events.TracedRequest = {
        "sent_at": format_time(trace.sent_us),
        "uri": trace.uri,
        "method": trace.method,
    }
    if trace.outcome is None:
        return {"req": request, "resp": None}
    status: events.TracedStatus | events.TracedError = (
        {"Ok": trace.outcome} if isinstance(trace.outcome, int) else {"Err": trace.outcome}
    )
    return {"req": request, "resp": {"finished_at": format_time(trace.finished_us), "status": status}}


def _step(owner_id: str, step: history.Step) -> steps.Step:
    match step:
        case history.Persist():
            return _persist(step)
        case history.JoinSetCreate():
            return {"type": "join_set_create", "join_set_id": step.join_set}
        case history.ChildRequest() | history.DelayRequest():
            request = _request(owner_id, step)
            return {"type": "join_set_request", "join_set_id": step.join_set, "request": request}
        case history.JoinNext():
            return {
                "type": "join_next",
                "join_set_id": step.join_set,
                "run_expires_at": format_time(step.at_us),
                "requested_ffqn": step.ffqn,
                "closing": step.closing,
            }
        case history.JoinNextTry():
            return {"type": "join_next_try", "join_set_id": step.join_set, "outcome": step.outcome}
        case history.JoinNextTooMany():
            return {"type": "join_next_too_many", "join_set_id": step.join_set, "requested_ffqn": step.ffqn}
        case history.Patched():
            return {"type": "patched", "name": step.name}
        case history.Schedule():
            return {
                "type": "schedule",
                "execution_id": step.execution_id,
                "schedule_at": _schedule_at(step.when),
                "result": _step_result(step.refusal),
            }
        case history.Send():
            return {
                "type": "send",
                "target_execution_id": step.target_id,
                "stub": step.message.stub,
                "message": _arm_view(step.message.arm, readable(step.message.value, "null")),
                "message_id": step.message.message_id,
                "result": _step_result(step.refusal),
            }
        case history.StubAnswer():
            return {
                "type": "stub",
                "target_execution_id": step.target_id,
                "retval_hash": "01" + hashlib.sha256((step.arm + step.value).encode()).hexdigest(),
                "result": _step_result(step.refusal),
            }
        case _:
            assert_never(step)


def _request(
    owner_id: str, step: history.ChildRequest | history.DelayRequest
) -> steps.RequestForChild | steps.RequestForDelay:
    if isinstance(step, history.ChildRequest):
        return {
            "type": "child_execution_request",
            "child_execution_id": ids.child_id(owner_id, step.join_set, step.number),
            "target_ffqn": step.ffqn,
            "params": Fragment(step.params if step.refusal is None else readable(step.params, "[]")),
            "result": _step_result(step.refusal),
        }
    return {
        "type": "delay_request",
        "delay_id": ids.delay_id(owner_id, step.join_set, step.number),
        "expires_at": format_time(step.expires_us),
        "schedule_at": _schedule_at(step.when),
        "paused": step.paused,
    }


def readable(unchecked_json: str, placeholder: str) -> str:
    """A value that fits no type may be JSON that would stop a client's parser, and with it the whole page."""
    content = unchecked_json.encode()
    try:
        intake.parse_value(Raw(content), "the value", len(content))
    except intake.BadInput:
        return placeholder
    return unchecked_json


def _persist(step: history.Persist) -> steps.PersistStep:
    kind: steps.RandomU64 | steps.RandomString | steps.GeneratedId
    value = step.value.encode()
    if step.kind == "random_u64":
        kind = {"type": "random_u64", "min": int(step.min), "max_inclusive": int(step.max)}
        value = int(step.value).to_bytes(8, "big")
    elif step.kind == "random_string":
        kind = {"type": "random_string", "min_length": int(step.min), "max_length_exclusive": int(step.max)}
    else:
        kind = {"type": step.kind}
    return {"type": "persist", "value": list(value), "kind": kind}


def _step_result(refusal: Refusal | None) -> steps.StepResult:
    if refusal is None:
        return {"Ok": None}
    if refusal.kind == "type_check_error":
        return {"Err": {"type_check_error": refusal.message}}
    return {"Err": refusal.kind}


def _schedule_at(when: When) -> steps.ScheduleAt:
    if when.in_ms is not None:
        return {"in": _duration(when.in_ms)}
    return "now" if when.at_ms is None else {"at": format_time(when.at_ms * 1000)}


def _duration(duration_ms: int) -> values.Duration:
    return {"secs": duration_ms // 1000, "nanos": duration_ms % 1000 * 1_000_000}

"""Records as the REST API shows them. Users' values are embedded unparsed, so dump views with orjson."""

import hashlib
from base64 import b64encode
from typing import Any, assert_never

from orjson import Fragment

from tekhen.core import history, ids
from tekhen.core.catalog import FunctionKind
from tekhen.core.rows import Execution, StoredLine
from tekhen.core.values import STREAMS, Failure, HttpTrace, Ok, Refusal, Result, When
from tekhen.store.times import format_time

View = dict[str, Any]

_COMPONENT_TYPES: dict[FunctionKind, str] = {
    "workflow": "workflow",
    "activity": "activity",
    "external": "activity",
    "stub": "activity_stub",
    "webhook": "webhook_endpoint",
    "cron": "cron",
}
_PHASE_NAMES = {
    "pending": ("pending_at", "PendingAt"),
    "locked": ("locked", "Locked"),
    "blocked": ("blocked_by_join_set", "BlockedByJoinSet"),
}


def result_view(result: Result) -> View:
    if isinstance(result, Failure):
        # Clients of Obelisk 0.40 read the first key, later ones the second.
        return dict.fromkeys(("execution_failure", "execution_failed"), _failure(result))
    return {"ok" if isinstance(result, Ok) else "err": Fragment(result.value)}


def execution_view(execution: Execution) -> View:
    return {
        "execution_id": execution.id,
        "ffqn": execution.ffqn,
        "pending_state": _pending_state(execution),
        "created_at": format_time(execution.created_us),
        "first_scheduled_at": format_time(execution.first_scheduled_us),
        "component_digest": execution.component_digest,
        "component_type": _COMPONENT_TYPES[execution.kind],
        "deployment_id": execution.deployment_id,
    }


def finished_status_view(execution: Execution, result: Result) -> View:
    return {
        "created_at": format_time(execution.created_us),
        "scheduled_at": format_time(execution.first_scheduled_us),
        "finished_at": format_time(execution.finished_us),
        "value": result_view(result),
    }


def event_view(execution: Execution, version: int, entry: history.Entry) -> View:
    return {"created_at": format_time(entry.at_us), "event": _event(execution, entry), "version": version}


def response_view(owner_id: str, cursor: int, response: history.Response) -> View:
    if isinstance(response, history.ChildFinished):
        answer = {
            "type": "child_execution_finished",
            "child_execution_id": ids.child_id(owner_id, response.join_set, response.number),
            "finished_version": response.finished_version,
            "result": _typed_result(response.result),
        }
    else:
        answer = {
            "type": "delay_finished",
            "delay_id": ids.delay_id(owner_id, response.join_set, response.number),
            "result": {"Err" if response.cancelled else "Ok": None},
        }
    addressed = {"join_set_id": response.join_set, "event": answer}
    return {"cursor": cursor, "event": {"created_at": format_time(response.at_us), "event": addressed}}


def log_view(line: StoredLine) -> View:
    created_at = format_time(line.at_us)
    content = {"type": "log", "level": line.level, "message": line.message}
    if line.level in STREAMS:
        content = {"type": "stream", "stream_type": line.level, "payload": b64encode(line.payload).decode()}
    return {
        "cursor": created_at,
        "run_id": line.run_id,
        "execution_id": line.execution_id,
        "created_at": created_at,
        **content,
    }


def _failure(failure: Failure) -> View:
    fields = {"kind": failure.kind, "reason": failure.reason, "detail": failure.detail}
    return {name: value for name, value in fields.items() if value is not None}


def _typed_result(result: Result) -> View:
    if isinstance(result, Failure):
        return {"execution_failure": _failure(result)}
    typed = None if result.type is None else {"type": result.type, "value": Fragment(result.value)}
    return {"ok" if isinstance(result, Ok) else "err": typed}


def _pending_state(execution: Execution) -> View:
    if execution.phase == "finished":
        return {
            "status": "finished",
            "version": execution.version,
            "finished_at": format_time(execution.finished_us),
            "result_kind": _result_kind(execution),
        }
    status, name_underneath = _PHASE_NAMES[execution.phase]
    fields = _phase_fields(execution)
    if execution.cancelling or execution.paused:
        return {"status": "cancelling" if execution.cancelling else "paused", name_underneath: fields}
    return {"status": status, **fields}


def _result_kind(execution: Execution) -> str | View:
    if execution.outcome == "ok":
        return "ok"
    return {"err": "error" if execution.outcome == "err" else {"execution_failure": execution.outcome}}


def _phase_fields(execution: Execution) -> View:
    run = execution.run
    lock = None if run is None else {"executor_id": run.executor_id, "run_id": run.run_id}
    if execution.phase == "pending":
        return {"scheduled_at": format_time(execution.scheduled_us), "last_lock": lock}
    lock_expires_at = format_time(execution.lock_expires_us)
    if execution.phase == "locked":
        return {"locked_by": lock, "lock_expires_at": lock_expires_at}
    closing = execution.closing is not None
    return {"join_set_id": execution.blocked_on, "lock_expires_at": lock_expires_at, "closing": closing}


def _event(execution: Execution, entry: history.Entry) -> str | View:
    match entry:
        case history.Created():
            return {"created": _created(execution, entry)}
        case history.Locked():
            return {"locked": _locked(execution, entry)}
        case history.Unlocked():
            return {"unlocked": {"backoff_expires_at": format_time(entry.at_us), "reason": entry.reason}}
        case history.TemporarilyFailed():
            cause = {"reason": entry.reason, "detail": entry.detail}
            return {"temporarily_failed": _retry(entry) | cause}
        case history.TemporarilyTimedOut():
            return {"temporarily_timed_out": _retry(entry)}
        case history.Paused():
            return "paused"
        case history.Unpaused():
            return "unpaused"
        case history.CancellationRequested():
            return "cancellation_requested"
        case history.UpgradeFinished():
            return {"component_upgrade_finished": _upgrade_finished(entry)}
        case history.Finished():
            return {
                "finished": {
                    "retval": _typed_result(entry.result),
                    "http_client_traces": _traces(entry.traces),
                }
            }
        case _:
            return {"history_event": {"event": _step(execution.id, entry)}}


def _created(execution: Execution, entry: history.Created) -> View:
    membership = ids.membership(execution.id)
    return {
        "ffqn": entry.ffqn,
        "params": Fragment(entry.params),
        "parent": None if membership is None else [membership.owner_id, membership.join_set],
        "scheduled_at": format_time(entry.scheduled_us),
        "component_id": _component_id(execution, entry),
        "deployment_id": entry.deployment_id,
        "metadata": entry.metadata,
        "scheduled_by": entry.scheduled_by,
    }


def _locked(execution: Execution, entry: history.Locked) -> View:
    backoff = _duration(entry.retry_backoff_ms)
    return {
        "component_id": _component_id(execution, entry),
        "executor_id": entry.run.executor_id,
        "deployment_id": entry.deployment_id,
        "run_id": entry.run.run_id,
        "lock_expires_at": format_time(entry.expires_us),
        "retry_config": {"max_retries": entry.max_retries, "retry_exp_backoff": backoff},
    }


def _component_id(execution: Execution, entry: history.Created | history.Locked) -> View:
    return {
        "component_type": _COMPONENT_TYPES[execution.kind],
        "name": entry.component_name,
        "component_digest": entry.component_digest,
    }


def _upgrade_finished(entry: history.UpgradeFinished) -> View:
    cause = (
        {"type": "auto"} if entry.cause == "auto" else {"type": "manual", "force": entry.cause == "forced"}
    )
    outcome = {"type": "failed" if entry.failure else "success", "reason": entry.failure or cause}
    return {
        "component_digest": entry.component_digest,
        "deployment_id": entry.deployment_id,
        "outcome": outcome,
    }


def _retry(entry: history.TemporarilyFailed | history.TemporarilyTimedOut) -> View:
    return {"backoff_expires_at": format_time(entry.retry_us), "http_client_traces": _traces(entry.traces)}


def _traces(traces: tuple[HttpTrace, ...]) -> list[View] | None:
    return [_trace(trace) for trace in traces] or None


def _trace(trace: HttpTrace) -> View:
    request = {"sent_at": format_time(trace.sent_us), "uri": trace.uri, "method": trace.method}
    if trace.outcome is None:
        return {"req": request, "resp": None}
    status = {"Ok" if isinstance(trace.outcome, int) else "Err": trace.outcome}
    return {"req": request, "resp": {"finished_at": format_time(trace.finished_us), "status": status}}


def _step(owner_id: str, step: history.Step) -> View:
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
        case history.Schedule():
            return {
                "type": "schedule",
                "execution_id": step.execution_id,
                "schedule_at": _schedule_at(step.when),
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


def _request(owner_id: str, step: history.ChildRequest | history.DelayRequest) -> View:
    if isinstance(step, history.ChildRequest):
        return {
            "type": "child_execution_request",
            "child_execution_id": ids.child_id(owner_id, step.join_set, step.number),
            "target_ffqn": step.ffqn,
            "params": Fragment(step.params),
            "result": _step_result(step.refusal),
        }
    return {
        "type": "delay_request",
        "delay_id": ids.delay_id(owner_id, step.join_set, step.number),
        "expires_at": format_time(step.expires_us),
        "schedule_at": _schedule_at(step.when),
        "paused": step.paused,
    }


def _persist(step: history.Persist) -> View:
    kind: View = {"type": step.kind}
    value = step.value.encode()
    if step.kind == "random_u64":
        kind |= {"min": int(step.min), "max_inclusive": int(step.max)}
        value = int(step.value).to_bytes(8, "big")
    elif step.kind == "random_string":
        kind |= {"min_length": int(step.min), "max_length_exclusive": int(step.max)}
    return {"type": "persist", "value": list(value), "kind": kind}


def _step_result(refusal: Refusal | None) -> View:
    if refusal is None:
        return {"Ok": None}
    return {"Err": {refusal.kind: refusal.message} if refusal.kind == "type_check_error" else refusal.kind}


def _schedule_at(when: When) -> str | View:
    if when.in_ms is not None:
        return {"in": _duration(when.in_ms)}
    return "now" if when.at_ms is None else {"at": format_time(when.at_ms * 1000)}


def _duration(duration_ms: int) -> View:
    return {"secs": duration_ms // 1000, "nanos": duration_ms % 1000 * 1_000_000}

"""A function's limits, and a run's wait for one, as shapes and in words. The CLI shares it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tekhen.api.shapes import deployments, executions
    from tekhen.formats.catalog import Function, Limit
    from tekhen.formats.limiters import Gate

KINDS = ("concurrency", "rate")


def limits_view(function: Function) -> deployments.Limits:
    view: deployments.Limits = {}
    if function.concurrency:
        view["concurrency"] = _limit_view(function.concurrency)
    if function.rate:
        view["rate"] = _limit_view(function.rate)
    return view


def _limit_view(limit: Limit) -> deployments.FunctionLimit:
    view: deployments.FunctionLimit = {"limit": limit.limit}
    if limit.per_ms:
        view["per_ms"] = limit.per_ms
    if limit.key:
        view["key"] = limit.key
    if limit.group:
        view["group"] = limit.group
    return view


def waiting_view(gate: Gate, ahead: int | None = None) -> executions.WaitingFor:
    view: executions.WaitingFor = {"limit": gate.kind}
    if gate.rule.group:
        view["group"] = gate.rule.group
    if ahead is not None:
        view["ahead"] = ahead
    return view


def limit_text(limit: Mapping[str, Any] | None) -> str:
    if limit is None:
        return "none"
    seconds, ms = divmod(limit.get("per_ms", 0), 1000)
    period = f"{limit['per_ms']} ms" if ms else f"{seconds} s"
    words = {"per_ms": f"per {period}", "key": "for each {}", "group": "in the group {}"}
    return " ".join([str(limit["limit"]), *(words[key].format(limit[key]) for key in words if key in limit)])


def waiting_text(waiting_for: Mapping[str, Any]) -> str:
    """What follows "waiting for"."""
    kind = waiting_for["limit"]
    if kind == "order":
        text = "the earlier records with its key"
    elif kind == "parent":
        text = "its parent's retry to start"
    elif "group" in waiting_for:
        text = f"the {kind} limit of the group {waiting_for['group']}"
    else:
        text = f"its {kind} limit"
    return f"{text}, with {waiting_for['ahead']:,} ahead" if "ahead" in waiting_for else text

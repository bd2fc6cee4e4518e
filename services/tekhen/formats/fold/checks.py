"""Checks of users' values that several events share."""

from tekhen.formats.catalog import Function
from tekhen.formats.events import Verdict, VerdictCode
from tekhen.formats.wit.codec import TypeMismatch, check_params


def size_refusal(what: str, text: str, limit: int) -> Verdict | None:
    size = len(text.encode())
    return None if size <= limit else too_large(what, size, limit)


def too_large(what: str, size: int, limit: int) -> Verdict:
    message = f"{what}: {size} bytes is over the limit of {limit} (limits.max_persisted_value_size_bytes)"
    return Verdict(VerdictCode.TOO_LARGE, message)


def checked_params(function: Function, params: str, limit: int) -> str | Verdict:
    """The parameters as they are stored, or why they are refused."""
    try:
        checked = check_params(function.signature, params)
    except TypeMismatch as mismatch:
        return Verdict(VerdictCode.TYPE_MISMATCH, f"the parameters do not fit {function.ffqn}: {mismatch}")
    return size_refusal("the parameters", checked, limit) or checked

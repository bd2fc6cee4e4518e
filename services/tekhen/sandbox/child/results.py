"""Turns what the code returned or threw into a result."""

import re

from tekhen.formats import limits
from tekhen.formats.values import Arm, Err, Failure, FailureKind, Ok, Result
from tekhen.formats.wit.codec import Oversized, TypeMismatch, is_permanent, normalise
from tekhen.formats.wit.signature import Signature
from tekhen.formats.wit.types import parse_type
from tekhen.protocol import intake

_LEADING_NAME = re.compile(r'\s*(?:\{\s*)?"([\w-]+)"')


def failure(kind: FailureKind, reason: str | None, detail: str | None = None) -> Failure:
    return Failure(
        kind,
        reason and reason[: limits.FAILURE_TEXT_CHARS],
        detail[: limits.FAILURE_TEXT_CHARS] if detail else None,
    )


def too_large(value_limit: int) -> Failure:
    return Failure("value_too_large", f"the result is larger than the limit of {value_limit} bytes")


def checked_result(signature: Signature, arm: Arm, value: str, stack: str, value_limit: int) -> Result:
    make, type_text = (Ok, signature.ok) if arm == "ok" else (Err, signature.err)
    if type_text is None:
        return make()
    if intake.has_more_punctuation(value.encode(), value_limit):
        return too_large(value_limit)
    try:
        return make(normalise(type_text, value, value_limit), type_text)
    except Oversized:
        return too_large(value_limit)
    except TypeMismatch as mismatch:
        verb = "returned" if arm == "ok" else "thrown"
        return failure("uncategorized", f"the {verb} value does not fit {type_text}: {mismatch}", stack)


def names_permanent_case(signature: Signature, thrown: str) -> bool:
    """Whether JSON that does not fit the err type still opens with one of its permanent cases."""
    if signature.err is None or not (name := _LEADING_NAME.match(thrown)):
        return False
    case = name[1].replace("_", "-")
    return case in parse_type(signature.err).labels and is_permanent(signature.err, f'"{case}"')

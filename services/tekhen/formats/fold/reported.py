"""What workers, lanes and webhook handlers report, made safe to store.

The code has run, so a refusal would only leave its execution waiting. A bad result becomes a failure
instead, and long texts are cut. Records of format 1 are stored as they are.
"""

from msgspec.structs import replace

from tekhen.formats import limits
from tekhen.formats.values import Failure, HttpTrace, Ok, Result
from tekhen.formats.wit.codec import fits
from tekhen.formats.wit.signature import Signature


def checked_result(result: Result, signature: Signature, value_limit: int) -> Result:
    if isinstance(result, Failure):
        return cut_failure(result)
    arm, arm_type = ("ok", signature.ok) if isinstance(result, Ok) else ("err", signature.err)
    if arm_type is None:
        is_valid = result.type is None and result.value == "null"
    elif len(content := result.value.encode()) > value_limit:
        return Failure("value_too_large", f"the result is larger than the limit of {value_limit} bytes")
    else:
        is_valid = result.type == arm_type and fits(arm_type, content)
    if is_valid:
        return result
    detail = f"the {arm} value does not fit {signature.return_type}"
    return cut_failure(Failure("uncategorized", "the runtime reported an invalid result", detail))


def cut_failure(failure: Failure) -> Failure:
    reason, detail = (text and cut_text(text) for text in (failure.reason, failure.detail))
    return Failure(failure.kind, reason, detail)


def cut_text(text: str) -> str:
    return text[: limits.FAILURE_TEXT_CHARS]


def checked_traces(traces: tuple[HttpTrace, ...]) -> tuple[HttpTrace, ...]:
    """Leaves out those with an impossible time or status."""
    return tuple(_cut_trace(trace) for trace in traces[: limits.HTTP_TRACES] if _is_possible(trace))


def _is_possible(trace: HttpTrace) -> bool:
    if isinstance(trace.outcome, int) and not 0 <= trace.outcome <= 999:
        return False
    return all(0 <= time_us <= limits.LATEST_TIME_US for time_us in (trace.sent_us, trace.finished_us))


def _cut_trace(trace: HttpTrace) -> HttpTrace:
    chars = limits.HTTP_TRACE_CHARS
    outcome = trace.outcome[:chars] if isinstance(trace.outcome, str) else trace.outcome
    return replace(trace, method=trace.method[:chars], uri=trace.uri[:chars], outcome=outcome)

"""Reads JSON bodies, and bounds the users' values in them before they reach the log."""

import codecs
import re
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from tekhen.gateway.context import GATEWAY, Gateway
from tekhen.gateway.replies import JSON, Refused

Body = TypeVar("Body")

VALUE_DEPTH = 128  # above what any type allows
_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++')
_LONGEST_ESCAPE = len(r"\u0041")
_CAUSE_CHARS = 300
# Room in a body for a value's escapes and indentation, and for all that is not a value.
_BODY_BYTES_PER_VALUE_BYTE = 16
_BODY_OVERHEAD_BYTES = 8 << 20


async def read_body(request: web.Request, decoder: msgspec.json.Decoder[Body]) -> Body:
    if request.content_type != JSON and not request.content_type.endswith("+json"):
        raise Refused(415, f"the body must be JSON, sent with `Content-Type: {JSON}`")
    gateway = request.app[GATEWAY]
    limit, content = _body_limit(gateway), bytearray()
    if (request.content_length or 0) > limit:
        raise _body_too_large(gateway)
    try:
        while chunk := await request.content.readany():
            content += chunk
            if len(content) > limit:
                raise _body_too_large(gateway)
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refused(400, "the body is cut short, or does not match its stated encoding") from None
    try:
        return decoder.decode(content.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError as error:
        raise Refused(422, f"the body has the wrong shape: {str(error)[:_CAUSE_CHARS]}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(400, f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep("the body") from None


def parse_value(raw: msgspec.Raw, name: str, value_limit: int) -> Any:
    """Refuses what could not fit the limit in any spelling first, since parsing multiplies its size."""
    compact = msgspec.json.format(bytes(raw), indent=-1)
    # The slack is for a schedule's first parameter, which is not stored.
    if len(compact) > _LONGEST_ESCAPE * (value_limit + 100):
        raise _value_too_large(name, value_limit)
    if compact.count(b"[") + compact.count(b"{") > VALUE_DEPTH and _depth(compact) > VALUE_DEPTH:
        raise _too_deep(name)
    try:
        return msgspec.json.decode(compact)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(400, f"{name} is not valid JSON: {str(error)[:_CAUSE_CHARS]}") from None


def stored_text(value: object, name: str, value_limit: int) -> str:
    compact = msgspec.json.encode(value)
    if len(compact) > value_limit:
        raise _value_too_large(f"{name} ({len(compact)} bytes)", value_limit)
    return compact.decode()


def _depth(json_text: bytes) -> int:
    brackets = _ALL_BUT_BRACKETS.sub(b"", json_text)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)


def _too_deep(name: str) -> Refused:
    return Refused(400, f"{name} is nested deeper than the limit of {VALUE_DEPTH} levels")


def _value_too_large(name: str, limit: int) -> Refused:
    return Refused(413, f"{name} exceeds the limit of {limit} bytes (limits.max_persisted_value_size_bytes)")


def _body_limit(gateway: Gateway) -> int:
    return min(
        gateway.max_body_bytes, _BODY_BYTES_PER_VALUE_BYTE * gateway.value_limit + _BODY_OVERHEAD_BYTES
    )


def _body_too_large(gateway: Gateway) -> Refused:
    limit = _body_limit(gateway)
    if limit < gateway.max_body_bytes:
        return _value_too_large(f"a body of over {limit} bytes", gateway.value_limit)
    return Refused(
        413, f"the body exceeds the limit of {limit} bytes (limits.max_transport_message_size_bytes)"
    )

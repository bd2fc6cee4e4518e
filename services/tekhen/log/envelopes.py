"""Events as the bytes of inbox records."""

from msgspec import json

from tekhen.core.events import Envelope, Event
from tekhen.core.formats import FORMAT

_encode = json.Encoder().encode
decode = json.Decoder(Envelope).decode


def encode(event: Event, ticket: str = "") -> bytes:
    return _encode(Envelope(FORMAT, ticket, event))

"""Events as the bytes of inbox records."""

from msgspec import json

from tekhen.formats.events import Envelope, Event
from tekhen.formats.versions import FORMAT

_encode = json.Encoder().encode
decode = json.Decoder(Envelope).decode


def encode(event: Event, ticket: str = "") -> bytes:
    return _encode(Envelope(FORMAT, ticket, event))

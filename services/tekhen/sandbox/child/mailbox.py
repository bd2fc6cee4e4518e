"""The Python end of js/mailbox.js: text passed both ways through memory that the isolate also maps."""

from collections.abc import Callable
from enum import IntEnum


class Call(IntEnum):
    MORE_REQUEST = 0
    MORE_ANSWER = 1
    JOB = 2
    SCRIPTS = 3
    END = 4
    FAIL = 5
    LOG = 6
    WAIT = 7
    HISTORY = 8
    RESPONSES = 9
    ASK = 10
    YIELD = 11
    NOW = 12


_CALL, _OFFSET, _LENGTH, _REMAINING, _IN_TURN, _HALTED, _BROKEN = range(7)
_HEADER_BYTES = 32
_ENCODING = "utf-16-le"


class Mailbox:
    """Only the isolate's thread may use it: the memory goes away when the isolate closes."""

    def __init__(self, memory: memoryview) -> None:
        self._words = memory[:_HEADER_BYTES].cast("i")
        self._text = memory[_HEADER_BYTES:]
        self._request = bytearray()
        self._answer = memoryview(b"")

    def serve(self, answer: Callable[[int, str], str]) -> None:
        """Handles one ring. Text longer than the mailbox takes several."""
        call = self._words[_CALL]
        if call != Call.MORE_ANSWER:
            # A stack overflow can abandon a call halfway, so each piece says where it belongs.
            self._request[2 * self._words[_OFFSET] :] = self._text[: 2 * self._words[_LENGTH]]
            if call == Call.MORE_REQUEST:
                return
            request = self._request.decode(_ENCODING, "replace")
            self._request.clear()
            self._answer = memoryview(answer(call, request).encode(_ENCODING))
        piece = self._answer[: len(self._text)]
        self._answer = self._answer[len(piece) :] or memoryview(b"")
        self._text[: len(piece)] = piece
        self._words[_LENGTH] = len(piece) // 2
        self._words[_REMAINING] = len(self._answer)

    @property
    def is_broken(self) -> bool:
        """Whether the run has lost an answer that it cannot do without."""
        return bool(self._words[_BROKEN])

    @property
    def in_turn(self) -> bool:
        """False in a promise job."""
        return bool(self._words[_IN_TURN])

    def end_turn(self) -> None:
        self._words[_IN_TURN] = 0

    def halt(self) -> None:
        """Makes the call in progress spin, instead of returning, until it is terminated."""
        self._words[_HALTED] = 1

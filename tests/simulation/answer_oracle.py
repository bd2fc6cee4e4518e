"""Checks what becomes of the answers that came from a topic before their stubs."""

from tekhen.formats import events, history, ids, limits
from tekhen.formats.outputs import DeadLetter
from tests.simulation.programs import REPLY
from tests.simulation.promises import EARLY_ANSWER, require


class AnswerOracle:
    def __init__(self, entries):
        self._entries = entries
        self._waiting = {}  # the value and the time of arrival, by stub and delivery
        self._given_up = set()  # stubs that were said to be unable to come
        self._deliveries = set()  # Only the first copy of each counts.
        self.lettered = set()

    def before(self, event, time_ms):
        is_delivered = isinstance(event, events.StubAnswered) and event.delivery is not None
        if is_delivered and event.delivery not in self._deliveries:
            self._deliveries.add(event.delivery)
            if not self._entries.get(event.id):
                self._waiting[event.id, event.delivery] = event.value, time_ms

    def after(self, outputs, latest_ms):
        letters = [content for _, _, content in outputs if isinstance(content, DeadLetter)]
        for stub in {stub for stub, _ in self._waiting if self._entries.get(stub)}:
            (_, delivery), (value, _) = next(item for item in self._waiting.items() if item[0][0] == stub)
            created, *later = self._entries[stub]
            results = [
                getattr(each.result, "value", None) for each in later if isinstance(each, history.Finished)
            ]
            # A retry keeps the result that the stub had, and another answer is then a dead letter.
            is_too_late = created.retry_of and results and delivery in [each.delivery for each in letters]
            is_right = created.ffqn != REPLY or results == [value] or is_too_late
            require(is_right, EARLY_ANSWER, f"{stub} has {results}")
            self._waiting = {key: answer for key, answer in self._waiting.items() if key[0] != stub}
        for letter in letters:
            require(letter.delivery not in self.lettered, EARLY_ANSWER, f"a second letter: {letter}")
            self.lettered.add(letter.delivery)
            _, arrived_ms = self._waiting.pop((letter.execution_id, letter.delivery), (None, None))
            if arrived_ms is not None and latest_ms - arrived_ms < limits.EARLY_ANSWER_MS:
                self._given_up.add(letter.execution_id)
        came = [stub for stub in self._given_up if self._entries.get(stub)]
        require(not came, EARLY_ANSWER, f"{came} came after all")

    def forget(self, root):
        self._waiting = {key: each for key, each in self._waiting.items() if ids.root_id(key[0]) != root}

    def waiting_in_vain(self):
        """Call it once every execution has finished."""
        return [stub for stub, _ in self._waiting if self._entries.get(ids.root_id(stub))]

"""The direct calls between a processor and a worker in one process. Neither waits."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tekhen.formats.events import AttemptStarted, Verdict
from tekhen.formats.values import Ok
from tekhen.protocol.offers import Offer

# Gets a verdict that is durable, or what `Owners.propose` would have raised.
OnOutcome = Callable[[Verdict | Exception], None]


class Success(NamedTuple):
    """An attempt's good result, which has yet to be appended."""

    activity_id: str
    ffqn: str
    result: Ok
    append: Callable[[], None] | None  # None if the worker does that next


class LocalOwners(Protocol):
    def hand_over(self, success: Success) -> bool:
        """True if the parent has been resumed with it. Its session then calls any `append`, once and soon."""

    def propose_start(self, start: AttemptStarted, on_outcome: OnOutcome) -> bool:
        """Appends it before returning. False if this node is not in charge of its partition."""

    def propose_start_ahead(self, start: AttemptStarted, on_outcome: OnOutcome) -> bool:
        """The same, but the verdict may not be durable. Only for a log that no other node uses."""


class LocalWorker(Protocol):
    def start_early(self, offer: Offer) -> None:
        """Offers an activity whose creation has just been appended, so that its start can share the batch."""

    def stop_attempt(self, run_id: str) -> None:
        """Tells of a cancellation, sooner than the attempt's lease would."""

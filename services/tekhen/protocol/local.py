"""The direct calls between a processor and a worker in one process. Neither waits."""

from collections.abc import Callable
from typing import Protocol

from tekhen.formats.events import AttemptStarted, Verdict
from tekhen.protocol.offers import Offer

# Gets a verdict that is durable, or what `Owners.propose` would have raised.
OnOutcome = Callable[[Verdict | Exception], None]


class LocalOwners(Protocol):
    def propose_start(self, start: AttemptStarted, on_outcome: OnOutcome) -> bool:
        """Appends it before returning. False if this node is not in charge of its partition."""


class LocalWorker(Protocol):
    def start_early(self, offer: Offer) -> None:
        """Offers an activity whose creation has just been appended, so that its start can share the batch."""

    def stop_attempt(self, run_id: str) -> None:
        """Tells of a cancellation, sooner than the attempt's lease would."""

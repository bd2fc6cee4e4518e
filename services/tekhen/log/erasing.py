"""What a log must do, beyond trimming, so that trimmed records leave its disks."""

from typing import NamedTuple, Protocol


class SegmentsOpen(NamedTuple):
    """The log would not close its segments early."""

    reason: str
    close_within_ms: int  # by themselves, with the first record after that


class LogEraser(Protocol):
    """Either call may raise `Unavailable` or `StorageError`."""

    async def close_segments(self, filler: bytes) -> SegmentsOpen | None:
        """Keeps later records out of the files of earlier ones. It may append `filler` to each inbox."""

    async def free_trimmed(self) -> None:
        """Frees what has been trimmed, and the offers from before `close_segments`."""

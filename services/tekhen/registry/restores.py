"""Follows a restore through the control stream, and unwraps the records that it has copied."""

from msgspec import Raw, Struct

from tekhen.formats.control_records import Copied, RestoreBegun, RestoreFinished
from tekhen.log.streams import Record
from tekhen.protocol.errors import StorageError

RestoreRecord = RestoreBegun | Copied | RestoreFinished

LEFT_OUT = Raw(b"null")


class Restore(Struct):
    """Any of its records may have been appended twice, or by two commands at once."""

    begun: RestoreBegun | None = None
    copied: int = 0
    finished: RestoreFinished | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.begun is not None and self.finished is None

    def take(self, offset: int, content: RestoreRecord) -> Record | None:
        """The former app's record that this one stands for, if any."""
        if isinstance(content, RestoreBegun):
            if offset == 0:
                self.begun = content
        elif not self.is_unfinished:
            pass
        elif isinstance(content, RestoreFinished):
            self.finished = content
        elif content.offset == self.copied:
            self.copied += 1
            if content.record != LEFT_OUT:
                return Record(content.offset, content.time_ms, bytes(content.record))
        return None

    def require_whole(self) -> None:
        if self.is_unfinished:
            raise StorageError(
                "this app holds only a part of a backup. Wait for `tekhen server restore` to end, or if it "
                "was interrupted, run it again"
            )

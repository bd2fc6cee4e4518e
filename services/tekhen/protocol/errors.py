"""What a log or an owner raises when it cannot answer."""


class Unavailable(Exception):
    """The log or an owner did not answer in time. A write's outcome is unknown, and repeating it is safe."""


class Moved(Unavailable):
    """The partition's owner is not, or no longer, where the request went."""

    def __init__(self, message: str, *, maybe_appended: bool) -> None:
        super().__init__(message)
        self.maybe_appended = maybe_appended


class StorageError(Exception):
    """The node cannot go on with this storage. The message says why, and what to do."""


class Misread(StorageError):
    """A record that was read is not the one that the log holds."""


class Trimmed(StorageError):
    """The log does not have the record that was to be read next. A snapshot may stand in for it."""


class NotAllowed(StorageError):
    """The cluster's ACLs or topics do not allow it. The message says what to add."""

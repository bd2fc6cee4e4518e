"""Which rows have changed in the trees that somebody is looking at. Other trees cost nothing."""

import secrets
from itertools import takewhile

from tekhen.formats import ids

_MOST_TREES = 64
_MOST_IDS = 20_000


class Journal:
    """Numbers the changes of one tree. The numbers mean something only together with its `name`."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(6)
        self.count = 0
        self.latest: dict[str, int] = {}  # each id's last change, oldest first

    def after(self, count: int) -> list[tuple[str, int]]:
        return list(takewhile(lambda change: change[1] > count, reversed(self.latest.items())))[::-1]


class Changes:
    """Kept in memory only: a reader whose journal has gone reads the whole tree again."""

    def __init__(self) -> None:
        self._journals: dict[str, Journal] = {}  # by root, least recently read first

    def journal(self, any_id: str) -> Journal:
        root_id = ids.root_id(any_id)
        journal = self._journals.pop(root_id) if root_id in self._journals else Journal()
        self._journals[root_id] = journal
        if len(self._journals) > _MOST_TREES:
            del self._journals[next(iter(self._journals))]
        return journal

    def forget(self, any_id: str) -> None:
        self._journals.pop(ids.root_id(any_id), None)

    def note(self, any_id: str) -> None:
        if self._journals and (journal := self._journals.get(ids.root_id(any_id))):
            journal.count += 1
            journal.latest.pop(any_id, None)
            journal.latest[any_id] = journal.count
            if len(journal.latest) > _MOST_IDS:
                del self._journals[ids.root_id(any_id)]

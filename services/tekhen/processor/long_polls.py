"""Answers the queries that wait for news of an execution."""

from collections.abc import Awaitable, Callable, Collection
from time import perf_counter
from typing import Any, TypeVar

from tekhen.formats.rows import Execution, StoredLine
from tekhen.processor.watchers import IsNews, TreeWatchers, Watchers
from tekhen.protocol.queries import (
    AwaitChanges,
    AwaitExecution,
    AwaitLogs,
    AwaitState,
    ExecutionView,
    LogPage,
    PublishedState,
    Query,
)
from tekhen.store import reads, states
from tekhen.store.partition import PartitionStore

_Read = TypeVar("_Read")
# The executions whose trees are watched, and which of their rows may change the answer.
_Watch = tuple[Collection[str], IsNews]


class LongPolls:
    def __init__(
        self,
        store: PartitionStore,
        watchers: Watchers,
        tree_watchers: TreeWatchers,
        wait_until_in_charge: Callable[[], Awaitable[None]],
        catch_up: Callable[[Query[Any]], Awaitable[None]],
    ) -> None:
        self._store = store
        self._watchers = watchers
        self._tree_watchers = tree_watchers
        self._wait_until_in_charge = wait_until_in_charge
        self._catch_up = catch_up

    async def execution(self, query: AwaitExecution) -> ExecutionView | None:
        """It answers with the row that was the news, which a second read might find changed again."""

        def is_news(execution: Execution) -> bool:
            seen = query.seen
            moved_on = (
                seen is not None and execution.status_version != seen and execution.revision >= seen.revision
            )
            delivered = query.until_delivered and not execution.requests_out
            return moved_on or delivered or execution.phase == "finished"

        give_up_s = perf_counter() + query.timeout_ms / 1000
        while current := self._store.last_run(query.id):
            news = await self._watchers.wait(current, is_news, max(0, give_up_s - perf_counter()))
            if news is not None and news.continued_as is not None:
                if perf_counter() < give_up_s:
                    continue
                news = None
            if news is None:
                await self._catch_up(query)
            stored = self._store.last_run(query.id)  # None if it has been deleted meanwhile
            return reads.execution_view(self._store, news or stored) if stored else None
        return None

    async def changes(self, query: AwaitChanges) -> dict[str, Execution | None]:
        def watch(changed: dict[str, Execution | None]) -> _Watch | None:
            if changed:
                return None
            last_runs = ((self._store.last_run(id_), id_, known) for id_, known in query.seen.items())
            seen = {run.id if run else id_: known for run, id_, known in last_runs}

            def is_news(row: Execution | StoredLine) -> bool:
                return isinstance(row, Execution) and row.id in seen and row.status_version != seen[row.id]

            return seen, is_news

        return await self._read(
            lambda: reads.changed_executions(self._store, query.seen), watch, query.timeout_ms
        )

    async def logs(self, query: AwaitLogs) -> LogPage | None:
        read = query.read

        def is_news(row: Execution | StoredLine) -> bool:
            if isinstance(row, Execution):
                return row.id == read.id and row.phase == "finished"
            return reads.is_from(row, read) and row.level in read.levels

        def watch(page: LogPage | None) -> _Watch | None:
            return None if page is None or page.lines or page.is_last else ([read.id], is_news)

        return await self._read(lambda: reads.log_page(self._store, read), watch, query.timeout_ms)

    async def state(self, query: AwaitState) -> PublishedState | None:
        def watch(found: PublishedState | None) -> _Watch | None:
            if found is None or found.is_finished or found.digest != query.seen_digest:
                return None
            return [found.run_id], lambda row: isinstance(row, Execution) and row.id == found.run_id

        return await self._read(lambda: states.read(self._store, query.id), watch, query.timeout_ms)

    async def _read(
        self, read: Callable[[], _Read], watch: Callable[[_Read], _Watch | None], timeout_ms: int
    ) -> _Read:
        """Reads, waits, and reads again. `watch` gives None for a first reading that is news already."""
        first = read()
        if not timeout_ms or (watched := watch(first)) is None:
            return first
        await self._tree_watchers.wait(*watched, timeout_ms / 1000)
        await self._wait_until_in_charge()
        return read()

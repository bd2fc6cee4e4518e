"""Reading one execution: its status, history, responses and log lines."""

from collections.abc import Iterator, Mapping
from itertools import islice

from tekhen.formats import ids
from tekhen.formats.history import Finished
from tekhen.formats.rows import Execution, StatusVersion, StoredLine
from tekhen.formats.tables import ENTRIES, LINES, OWN_LINES, RESPONSES, Row, Table
from tekhen.protocol.queries import ExecutionView, LogPage, Page, ReadExecution, ReadLogs
from tekhen.store.partition import PartitionStore

_PAGE_BYTES = 32 << 20
_LARGEST_NUMBER = 2**63


def first_number(page: Page) -> int | None:
    """The first number that the page may hold, in its direction. None: there is none."""
    if page.cursor is None:
        return 0 if page.newer else _LARGEST_NUMBER
    step = 0 if page.including_cursor else 1
    if page.newer:
        return max(0, min(page.cursor + step, _LARGEST_NUMBER))
    return None if page.cursor - step < 0 else min(page.cursor - step, _LARGEST_NUMBER)


def _rows(store: PartitionStore, table: Table[Row], name: str, page: Page) -> Iterator[tuple[int, bytes]]:
    first = first_number(page)
    if first is not None:
        start = table.numbered(name, first)
        for key, value in store.rocks.scan(table.prefix(name), start, backwards=not page.newer):
            yield int.from_bytes(key[-8:]), value


def _ascending(
    store: PartitionStore, table: Table[Row], name: str, page: Page | None
) -> list[tuple[int, Row]]:
    if page is None:
        return []
    found, size = [], 0
    for number, value in islice(_rows(store, table, name, page), page.length):
        found.append((number, table.decode(value)))
        size += len(value)
        if size >= _PAGE_BYTES:
            break
    return found if page.newer else found[::-1]


def execution_view(
    store: PartitionStore, execution: Execution, query: ReadExecution | None = None
) -> ExecutionView:
    result = None
    if execution.phase == "finished":
        last = store.require(ENTRIES, ENTRIES.numbered(execution.id, execution.version))
        result = last.result if isinstance(last, Finished) else None
    if query is None:
        return ExecutionView(execution, result)
    entries = _ascending(store, ENTRIES, execution.id, query.entries)
    return ExecutionView(
        execution, result, entries, _ascending(store, RESPONSES, execution.id, query.responses)
    )


def log_lines(store: PartitionStore, query: ReadLogs) -> list[StoredLine] | None:
    if store.execution(query.id) is None:
        return None
    page, after_us = query.page, query.after_us
    if after_us is not None and page.newer and after_us >= (first_number(page) or 0):
        page = Page(cursor=after_us)
    found: list[StoredLine] = []
    for line in _lines(store, query, page):
        if len(found) == query.page.length or (after_us is not None and line.at_us <= after_us):
            break
        if line.level in query.levels:
            found.append(line)
    return found


def log_page(store: PartitionStore, query: ReadLogs) -> LogPage | None:
    """For a follower, which goes on from `scanned_us`, so that no line is filtered out twice."""
    execution, lines = store.execution(query.id), log_lines(store, query)
    if execution is None or lines is None:
        return None
    if lines and len(lines) == query.page.length:
        return LogPage(lines, lines[-1].at_us, is_last=False)
    newest = _rows(store, LINES, ids.root_id(query.id), Page(newer=False))
    return LogPage(lines, next((at_us for at_us, _ in newest), 0), is_last=execution.phase == "finished")


def changed_executions(
    store: PartitionStore, seen: Mapping[str, StatusVersion | None]
) -> dict[str, Execution | None]:
    rows = {id_: store.last_run(id_) for id_ in seen}
    return {id_: row for id_, row in rows.items() if (row.status_version if row else None) != seen[id_]}


def _lines(store: PartitionStore, query: ReadLogs, page: Page) -> Iterator[StoredLine]:
    root_id = ids.root_id(query.id)
    if not query.with_children:
        for at_us, _ in _rows(store, OWN_LINES, query.id, page):
            yield store.require(LINES, LINES.numbered(root_id, at_us))
        return
    for _, value in _rows(store, LINES, root_id, page):
        line = LINES.decode(value)
        if is_from(line, query):
            yield line


def is_from(line: StoredLine, query: ReadLogs) -> bool:
    return line.execution_id == query.id or (
        query.with_children and line.execution_id.startswith(query.id + ".")
    )

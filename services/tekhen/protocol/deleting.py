"""Deleting the oldest trees of all partitions, a batch at a time."""

import heapq
from collections import defaultdict
from operator import attrgetter
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from tekhen.formats import ids
from tekhen.formats.events import VerdictCode
from tekhen.formats.jobs import JobFilter
from tekhen.formats.rows import Execution
from tekhen.protocol.owners import Owners, ask_all
from tekhen.protocol.queries import CountMatches, DeleteTrees, Deletion, Page, job_listing
from tekhen.scheduling.cancelling import gather

FINISHED = ("finished_ok", "finished_error", "finished_execution_failure")
TREES_PER_QUERY = 100
_BATCH_SIZE = 1000

_Number = Annotated[int, Meta(ge=0, le=2**62)]


class Rule(NamedTuple):
    """Of the top-level executions that match, all go but the newest `keep`, and those changed since."""

    filter: JobFilter
    keep: int = 0
    unchanged_since_us: int | None = None
    by_retention: bool = False
    force: bool = False
    dry_run: bool = False
    by: str | None = None


class Cursor(Struct, frozen=True, forbid_unknown_fields=True):
    created_us: _Number = 0  # of the last that was looked at
    passed: _Number = 0  # how many up to there are still stored


class Retained(NamedTuple):
    deleted: int
    blocked: int  # by being unfinished
    retained: int  # how many that match are still stored
    next: Cursor | None = None


async def delete_matching(owners: Owners, wanted: JobFilter, *, force: bool = False) -> Retained:
    """As an operator's delete of each."""
    rule, deleted, blocked, cursor = Rule(wanted, force=force), 0, 0, Cursor()
    while True:
        batch = await delete_batch(owners, rule, _BATCH_SIZE, cursor)
        deleted, blocked = deleted + batch.deleted, blocked + batch.blocked
        if batch.next is None:
            return Retained(deleted, blocked, batch.retained)
        cursor = batch.next


async def delete_batch(owners: Owners, rule: Rule, size: int, cursor: Cursor) -> Retained:
    wanted = replace(rule.filter, with_children=False, kinds=("workflow", "activity", "external", "webhook"))
    total = await _count(owners, wanted)
    oldest: list[Execution] = []
    if not rule.keep or total - cursor.passed > rule.keep:
        oldest = await _oldest(owners, wanted, rule, size + 1, cursor)
        total = await _count(
            owners, wanted
        )  # Afterwards, so that another's deletions cannot cost newer ones.
    if rule.keep:
        del oldest[max(0, total - cursor.passed - rule.keep) :]
    # The next batch starts after the last one's creation time, and times can tie.
    batch = [row for row in oldest if len(oldest) <= size or row.created_us <= oldest[size - 1].created_us]
    # Retention keeps a run for as long as its last retry.
    root_ids = [row.id for row in batch if not (rule.by_retention and row.retried_as)]
    deletions = await _delete(owners, rule, root_ids)
    deleted = sum(each.runs for each in deletions)
    blocked = sum(each.verdict.code in (VerdictCode.CONFLICT, VerdictCode.EARLY) for each in deletions)
    gone = 0 if rule.dry_run else deleted
    passed = max(0, cursor.passed + len(batch) - gone)
    following = Cursor(batch[-1].created_us, passed) if len(oldest) > size else None
    return Retained(deleted, blocked, max(0, total - gone), following)


async def _count(owners: Owners, wanted: JobFilter) -> int:
    return sum(await ask_all(owners, CountMatches(wanted)))


async def _oldest(
    owners: Owners, wanted: JobFilter, rule: Rule, length: int, cursor: Cursor
) -> list[Execution]:
    query = replace(job_listing(wanted), page=Page(cursor.created_us, length=length))
    if rule.unchanged_since_us is not None:
        query = replace(query, created_to_us=min(query.created_to_us, rule.unchanged_since_us))
    return list(heapq.merge(*await ask_all(owners, query), key=attrgetter("created_us")))


async def _delete(owners: Owners, rule: Rule, root_ids: list[str]) -> list[Deletion]:
    by_partition: defaultdict[int, list[str]] = defaultdict(list)
    for root_id in root_ids:
        by_partition[ids.partition_of(root_id, owners.partitions)].append(root_id)

    async def delete(partition: int, own_ids: list[str]) -> list[Deletion]:
        deletions: list[Deletion] = []
        for start in range(0, len(own_ids), TREES_PER_QUERY):
            some = tuple(own_ids[start : start + TREES_PER_QUERY])
            query = DeleteTrees(
                some, rule.by_retention, rule.unchanged_since_us, rule.force, rule.dry_run, by=rule.by
            )
            if (
                rule.keep or rule.unchanged_since_us is not None
            ):  # It is about old runs, not about what they did.
                query = replace(query, spares_later_runs=True)
            deletions += await owners.ask(partition, query)
        return deletions

    answers = await gather(*(delete(*each) for each in by_partition.items()))
    return [deletion for answer in answers for deletion in answer]

"""Deals out what is left of each bulk job, so that it still acts once on each execution that it listed."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tekhen.formats import ids, limits
from tekhen.formats.fold.jobs import sum_of
from tekhen.formats.jobs import Job, JobPart, Tally
from tekhen.formats.tables import JOB_PAGES, JOB_PARTS, JOBS
from tekhen.store.repartitioning.shapes import Moved, Scan


def moved_jobs(old: Sequence[Scan], partitions: int) -> Iterator[Moved]:
    for scan in old:
        for key, value in scan(JOBS.key("")):
            job = JOBS.decode(value)
            home = ids.partition_of(job.id, partitions)
            if job.finished_us is not None:
                # A new inbox gets no late copies, so only the part with which the job expires is needed.
                part = JobPart(job.total, job.spec.action, 1, job.created_us, is_closing=True)
                yield Moved(home, JOB_PARTS.key(job.id), JOB_PARTS.encode(part))
            else:
                job.parts, job.total = {}, Tally()
                yield from _continued(job, old, partitions)
            yield Moved(home, key, JOBS.encode(job))


def _continued(job: Job, old: Sequence[Scan], partitions: int) -> Iterator[Moved]:
    """Fills in the job's tallies. The coordinating partition's has all that was done before."""
    parts = [_part(scan, job.id) for scan in old]
    if not job.is_stopped and any(part.tally.matched is None for part in parts):
        return  # None acts before all have listed, so the job can start again.
    so_far = sum_of(replace(part.tally, matched=part.tally.matched or 0, is_closed=False) for part in parts)
    new = [JobPart(Tally(0), job.spec.action, 1, job.created_us) for _ in range(partitions)]
    home = new[ids.partition_of(job.id, partitions)]
    home.tally = so_far
    if not job.is_stopped:
        home.listed = so_far.handled
        left = (_ids_left(scan, job.id, part) for scan, part in zip(old, parts, strict=True))
        yield from _dealt(job.id, (each for of_part in left for each in of_part), new)
    for number, part in enumerate(new):
        part.is_closing = job.is_stopped
        job.parts[number] = part.tally
        yield Moved(number, JOB_PARTS.key(job.id), JOB_PARTS.encode(part))
    job.total = sum_of(job.parts.values())


def _part(scan: Scan, job_id: str) -> JobPart:
    return next((JOB_PARTS.decode(value) for _, value in scan(JOB_PARTS.key(job_id))), JobPart(Tally()))


def _ids_left(scan: Scan, job_id: str, part: JobPart) -> Iterator[str]:
    """Pages beyond those that matched are from a listing that was given up."""
    for key, value in scan(JOB_PAGES.prefix(job_id)):
        first = int.from_bytes(key[-8:]) * limits.JOB_PAGE_IDS
        for position, execution_id in enumerate(JOB_PAGES.decode(value), first):
            if part.tally.handled <= position < (part.tally.matched or 0):
                yield execution_id


def _dealt(job_id: str, execution_ids: Iterator[str], new: list[JobPart]) -> Iterator[Moved]:
    """An id's position must follow those that count as handled, so blanks stand for these."""
    pages = [[""] * (part.listed % limits.JOB_PAGE_IDS) for part in new]

    def finish_page(number: int) -> Moved:
        part, page, pages[number] = new[number], tuple(pages[number]), []
        part.pages = -(-part.listed // limits.JOB_PAGE_IDS)
        return Moved(number, JOB_PAGES.numbered(job_id, part.pages - 1), JOB_PAGES.encode(page))

    for execution_id in execution_ids:
        number = ids.partition_of(execution_id, len(new))
        pages[number].append(execution_id)
        new[number].listed += 1
        if len(pages[number]) == limits.JOB_PAGE_IDS:
            yield finish_page(number)
    for number, part in enumerate(new):
        part.tally.matched = part.listed
        if pages[number]:
            yield finish_page(number)

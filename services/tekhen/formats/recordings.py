"""All that a replay of one workflow needs. Users keep these as files, so they are a stored format."""

from collections.abc import Iterable, MutableSequence, Sequence
from typing import cast

from msgspec import Struct

from tekhen.formats import history
from tekhen.formats.catalog import Function
from tekhen.formats.rows import Execution
from tekhen.formats.versions import FORMAT, Format


class RecordedRun(Struct, frozen=True, forbid_unknown_fields=True):
    execution_id: str
    deployment_id: str
    function: Function
    created_ms: int
    value_limit: int
    lines_logged: int
    has_ended: bool  # its code will not run again
    entry_count: int
    response_count: int


class Recording(Struct, forbid_unknown_fields=True):
    """A whole history, or a page of it."""

    format: Format
    run: RecordedRun
    # As the run's deployment has them: the functions that these entries call, and every stub.
    functions: dict[str, Function]
    entries: Sequence[history.Entry]
    responses: Sequence[history.Response]

    @property
    def is_whole(self) -> bool:
        return (len(self.entries), len(self.responses)) == (self.run.entry_count, self.run.response_count)

    def extend(self, page: "Recording") -> None:
        """Adds the next page, without what has happened since the first. Its sequences need `extend`."""
        entries = cast("MutableSequence[history.Entry]", self.entries)
        responses = cast("MutableSequence[history.Response]", self.responses)
        entries.extend(page.entries[: self.run.entry_count - len(entries)])
        responses.extend(page.responses[: self.run.response_count - len(responses)])
        self.functions = page.functions | self.functions


def record(
    workflow: Execution,
    deployed: dict[str, Function],
    entries: Sequence[history.Entry],
    responses: Sequence[history.Response],
) -> Recording:
    """`deployed` holds the functions of the workflow's deployment."""
    run = RecordedRun(
        execution_id=workflow.id,
        deployment_id=workflow.deployment_id,
        function=deployed[workflow.ffqn],
        created_ms=workflow.created_us // 1000,
        value_limit=workflow.value_limit,
        lines_logged=workflow.lines_logged,
        has_ended=workflow.ending,
        entry_count=workflow.version + 1,
        response_count=workflow.responses,
    )
    names = called(entries)
    functions = {ffqn: each for ffqn, each in deployed.items() if ffqn in names or each.kind == "stub"}
    return Recording(FORMAT, run, functions, entries, responses)


def called(entries: Iterable[history.Entry]) -> set[str]:
    return {step.ffqn for step in entries if isinstance(step, history.ChildRequest) and step.refusal is None}

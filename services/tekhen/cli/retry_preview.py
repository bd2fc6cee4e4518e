"""What `execution retry --dry-run` prints."""

from collections.abc import Iterator

from tekhen.api.text_forms import printable
from tekhen.cli.terminal import counted
from tekhen.http_client import Shape


def preview_lines(execution_id: str, preview: Shape) -> Iterator[str]:
    if preview["retried_as"]:
        yield f"It has already been retried, as {preview['retried_as']}."
        return
    if not (preview["kept"]["count"] or preview["repeated"]["count"]):
        yield "Would keep no steps, and run from the start."
        return
    for heading, listed in (("Would keep {}", preview["kept"]), ("Would run {} again", preview["repeated"])):
        yield heading.format(counted(listed["count"], "step")) + (":" if listed["count"] else ".")
        yield from (_step_line(execution_id, step) for step in listed["steps"])
        if more := listed["count"] - len(listed["steps"]):
            yield f"  and {more:,} more"


def _step_line(execution_id: str, step: Shape) -> str:
    place = "" if step["execution_id"] == execution_id else f" of {step['execution_id']}"
    return printable(
        f"  version {step['version']}{place}: {step['kind'].replace('_', ' ')} "
        f"{step['ffqn'] or step['target_id']}"
    )

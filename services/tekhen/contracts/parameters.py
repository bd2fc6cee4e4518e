"""The parameters that several endpoints share."""

from typing import Annotated, Literal

from msgspec import Meta

from tekhen.api.shapes.values import DelayId, ExecutionId
from tekhen.contracts.operation import Parameter
from tekhen.gateway.http.parameters import DEFAULT_PAGE_LENGTH, MAX_PAGE_LENGTH

Count = Annotated[int, Meta(ge=0)]

EXECUTION_ID = Parameter("id", ExecutionId, "An execution's id.", "path")
DELAY_ID = Parameter("id", DelayId, "A delay's id.", "path")
FOLLOW = Parameter("follow", bool, "Keep the answer open until the execution finishes.")
LAST_EVENT_ID = Parameter("Last-Event-ID", str, "The event after which a stream resumes.", "header")


def length(name: str, at_most: int = MAX_PAGE_LENGTH) -> Parameter:
    return Parameter(
        name, Count, f"How many items: {DEFAULT_PAGE_LENGTH} by default, and capped at {at_most}."
    )


def paging(default: Literal["older", "newer"], at_most: int = MAX_PAGE_LENGTH) -> tuple[Parameter, ...]:
    return (
        length("length", at_most),
        Parameter("direction", Literal["older", "newer"], f"The side of the cursor; {default} by default."),
        Parameter("including_cursor", bool, "Include the item at the cursor."),
    )

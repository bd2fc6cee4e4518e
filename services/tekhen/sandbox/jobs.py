"""What the sandbox is asked to run, and what a workflow hands back each time it stops."""

from dataclasses import dataclass

from msgspec import Struct

from tekhen.core.history import Command
from tekhen.core.values import Result
from tekhen.deployment.model import Deployment


@dataclass(frozen=True)
class WorkflowJob:
    execution_id: str
    deployment: Deployment
    ffqn: str
    params: str
    created_ms: int
    value_limit: int
    history: list[bytes]  # JSON of `core.history.Entry`, as stored
    responses: list[bytes]  # JSON of `core.history.Response`, as stored
    lines_logged: int


@dataclass(frozen=True)
class ActivityJob:
    execution_id: str
    deployment: Deployment
    ffqn: str
    params: str
    time_limit_ms: int
    value_limit: int


class Yield(Struct, frozen=True):
    """What a workflow has asked for since it last stopped. With a result, the run is over."""

    commands: tuple[Command, ...]
    result: Result | None = None

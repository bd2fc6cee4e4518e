"""What a node is started with."""

from dataclasses import dataclass
from pathlib import Path

from tekhen.deployment.model import Deployment
from tekhen.deployment.settings import Settings
from tekhen.deployment.verify import Options


class StartError(Exception):
    """The node cannot start. The message says why."""


@dataclass(frozen=True)
class NodeConfig:
    data_dir: Path
    settings: Settings
    options: Options
    token_hashes: frozenset[str] | None  # None: no client is asked for a token
    deployment: Deployment | None = None
    description: str | None = None
    fires_crons: bool = True

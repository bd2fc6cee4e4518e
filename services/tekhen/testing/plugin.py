"""The pytest plugin. Every pytest run loads it, so it imports the engine only when a test asks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tekhen.testing.engine import Engine


@pytest.fixture
def tekhen(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., "Engine"]]:
    """Call it with a deployment.toml, and the keywords of `tekhen.testing.engine.Engine`."""
    from tekhen.testing.engine import Engine

    with ExitStack() as engines:

        def start(manifest: str | Path = "deployment.toml", **keywords: Any) -> Engine:
            return engines.enter_context(
                Engine(Path(manifest), tmp_path_factory.mktemp("tekhen"), **keywords)
            )

        yield start

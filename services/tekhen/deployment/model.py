"""A deployment as it is stored, and as it is run."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tekhen.core.catalog import Function
from tekhen.core.values import LogLevel


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Package:
    """A manifest that names the digest of every file it uses, and those files. It needs no folder."""

    manifest: str
    files: dict[str, bytes] = field(default_factory=dict)  # by path

    @cached_property
    def digest(self) -> str:
        return digest_of(self.manifest.encode())


@dataclass(frozen=True)
class Code:
    """An ES module graph. Paths are relative to the manifest's folder, with "/" and no "." or ".."."""

    entry: str
    modules: dict[str, str]  # source text by path


@dataclass(frozen=True)
class Component:
    function: Function
    code: Code | None = None  # None for stubs and external activities
    instance_limit: int | None = None
    min_log_level: LogLevel | Literal["off"] = "debug"
    env: dict[str, str] = field(default_factory=dict, repr=False)  # what `process.env` holds


@dataclass(frozen=True)
class Deployment:
    """A verified package."""

    package: Package
    components: dict[str, Component]  # by FFQN
    warnings: tuple[str, ...] = ()

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {ffqn: component.function for ffqn, component in self.components.items()}

"""The policy's keys, which app.toml and server.toml share."""

from typing import Literal

from tekhen.deployment.manifest.tables import HostEntry
from tekhen.toml.tables import Digest, Table

Digests = Digest | tuple[Digest, ...]
ExecGate = bool | Literal["*"] | tuple[Digest, ...] | dict[str, Digests]


class SecretEntry(Table, frozen=True):
    env: str | None = None
    optional: bool = False
    exposed_to: dict[str, Digests] | None = None


class PublicVariable(Table, frozen=True):
    optional: bool = False


class OutboundHttp(Table, frozen=True):
    allowed_host: tuple[HostEntry, ...] = ()


class PolicyKeys(Table, frozen=True):
    secrets: dict[str, SecretEntry] | None = None
    public_env: dict[str, PublicVariable | tuple[str, ...]] | None = None  # Only `allowed` is an array.
    outbound_http: OutboundHttp | None = None
    allowed_exec_activities: ExecGate = False

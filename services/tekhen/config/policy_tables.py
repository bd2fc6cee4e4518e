"""The policy's keys, which app.toml and server.toml share."""

from tekhen.deployment.manifest.tables import HostEntry
from tekhen.deployment.policy import Digests, ExecGate
from tekhen.toml.tables import Table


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

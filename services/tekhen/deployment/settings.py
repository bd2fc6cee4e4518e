"""server.toml, and the `OBELISK__A__B` variables that override its keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from tekhen.core.limits import DEFAULT_VALUE_BYTES
from tekhen.deployment.document import Document
from tekhen.deployment.files import Unreadable, decode, read_file
from tekhen.deployment.mistakes import InvalidSettings, Mistake, in_reading_order
from tekhen.deployment.tables import U32, Digest, Duration, Size, Table, Unread, Untyped, read_table

DEFAULT_FILE_BYTES = 20 << 20
_OVERRIDE_PREFIX = "OBELISK__"
_POLICY_KEYS = ("secrets", "public_env", "outbound_http")

_PORT = "[0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
Address = Annotated[
    str,
    Meta(
        pattern=rf"^(\[[0-9A-Za-z:.%]+\]|[0-9A-Za-z._-]+):({_PORT})$",
        description="host:port, like 127.0.0.1:5005",
    ),
]
Token = Annotated[str, Meta(pattern="^[!-~]+$", description="a token of visible ASCII characters")]
Count = Annotated[int, Meta(ge=1, le=2**32 - 1)]
Bytes = Annotated[int, Meta(ge=1, le=2**53)]
Unlimited = Literal["unlimited"]
ExecGate = bool | Literal["*"] | tuple[Digest, ...] | dict[str, Digest | tuple[Digest, ...]]


class Listener(Table, frozen=True):
    enabled: bool = True
    listening_addr: Address = "127.0.0.1:9090"

    @property
    def host(self) -> str:
        return self.listening_addr.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listening_addr.rpartition(":")[2])


class Api(Listener, frozen=True):
    listening_addr: Address = "127.0.0.1:5005"
    token: Token | None = None
    token_hashes: tuple[Digest, ...] = ()

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return list((structs.asdict(self) | {"token": self.token and "<hidden>"}).items())

    def __repr__(self) -> str:
        return f"Api({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"


class HttpServer(Table, frozen=True):
    name: str
    listening_addr: Address
    max_inflight_requests: U32 | Unlimited = "unlimited"


class Cell(Table, frozen=True):
    count: Count | Unlimited = 16
    memory: Size | Unlimited = Size(mib=256)

    @property
    def slots(self) -> int | None:
        return None if isinstance(self.count, str) else self.count

    @property
    def memory_bytes(self) -> int | None:
        return None if isinstance(self.memory, str) else self.memory.total_bytes


class WorkflowCell(Cell, frozen=True):
    count: Count | Unlimited = 100


class ProcessCell(Cell, frozen=True):
    count: Count | Unlimited = 32


class Cells(Table, frozen=True):
    v8: Cell = Cell()
    wasm: Unread | None = None
    vm_bochs: Unread | None = None


class WorkflowCells(Cells, frozen=True):
    v8: WorkflowCell = WorkflowCell()


class ActivityCells(Cells, frozen=True):
    process: ProcessCell = ProcessCell()


class Limits(Table, frozen=True):
    max_persisted_value_size_bytes: Bytes = DEFAULT_VALUE_BYTES
    max_deployment_file_bytes: Bytes = DEFAULT_FILE_BYTES
    max_transport_message_size_bytes: Bytes = 512 << 20
    activities: ActivityCells = ActivityCells()
    workflows: WorkflowCells = WorkflowCells()
    webhooks: Cells = Cells()


class Webhooks(Table, frozen=True):
    request_timeout: Duration = Duration(seconds=30)


class Workflows(Table, frozen=True, forbid_unknown_fields=False):
    max_events_per_run: Count = 100
    max_replay_captured_writes: Count = 100
    # Slow, but brings nondeterministic code to light at once.
    replay_every_step: bool = False


class Retention(Table, frozen=True):
    enabled: bool = False
    max_age: Duration = Duration(hours=720)


class Retentions(Table, frozen=True):
    executions: Retention = Retention()
    deployments: Retention = Retention()
    system_events: Retention = Retention()


class Gc(Table, frozen=True):
    enabled: bool = True
    interval: Duration = Duration(seconds=30)
    batch_size: U32 = 1000
    batch_delay: Duration = Duration(milliseconds=25)
    retention: Retentions = Retentions()


class Maintenance(Table, frozen=True):
    gc: Gc = Gc()


class LogTarget(Table, frozen=True, forbid_unknown_fields=False):
    enabled: bool = True
    level: str = "info"  # a filter, such as "warn,app=debug"


class Log(Table, frozen=True):
    console: LogTarget = LogTarget()
    file: LogTarget | None = None


class Settings(Table, frozen=True):
    api: Api = Api()
    external: Listener = Listener()
    http_server: tuple[HttpServer, ...] = ()
    allowed_exec_activities: ExecGate = False
    limits: Limits = Limits()
    webhooks: Webhooks = Webhooks()
    workflows: Workflows = Workflows()
    maintenance: Maintenance = Maintenance()
    log: Log = Log()
    app_name: str | None = None
    # Older spellings, which `load_settings` copies to the keys above.
    allow_exec_activities: ExecGate | None = None
    max_deployment_file_bytes: Bytes | None = None
    obelisk_version: str | None = field(default=None, name="obelisk-version")


# Dropped unread, since they may hold passwords.
_WITHOUT_EFFECT = ("database", "wasm", "v8", "webui", "otlp", "timers_watcher", "cancel_watcher")


def load_settings(server_config: Path | None, environ: Mapping[str, str]) -> Settings:
    """Raises InvalidSettings."""
    try:
        text = decode(read_file(server_config, DEFAULT_FILE_BYTES)) if server_config else ""
    except Unreadable as error:
        raise InvalidSettings([Mistake(str(server_config), None, None, f"the file {error}")]) from None
    document = Document(str(server_config or "server.toml"), text, InvalidSettings)
    for variable in sorted(environ):
        if variable.startswith(_OVERRIDE_PREFIX):
            key = variable.removeprefix(_OVERRIDE_PREFIX).lower().split("__")
            _override(document, key, variable, environ[variable])
    api = document.values.get("api", {})
    if environ.get("OBELISK_API_TOKEN") and isinstance(api, dict) and "token" not in api:
        _override(document, ["api", "token"], "OBELISK_API_TOKEN", environ["OBELISK_API_TOKEN"])
    for name in (*_WITHOUT_EFFECT, *_POLICY_KEYS):
        if document.values.pop(name, None) is not None and name in _POLICY_KEYS:
            document.report((name,), "secrets, public_env and outbound_http are not supported yet")
    settings = _respelled(document, read_table(document, Settings))
    _check(document, settings)
    if document.mistakes:
        raise InvalidSettings(in_reading_order(document.mistakes, document.file))
    return settings


def _override(document: Document, key: list[str], variable: str, text: str) -> None:
    table = document.values
    for depth, name in enumerate(key[:-1], start=1):
        # A quantity is replaced whole, since the file may give it in another unit.
        is_quantity = depth == len(key) - 1 and key[-1] in Duration.UNITS | Size.UNITS
        if is_quantity or not isinstance(table.get(name), dict):
            table[name] = {}
            document.origins[tuple(key[:depth])] = variable
        table = table[name]
    table[key[-1]] = Untyped(text)
    document.origins[tuple(key)] = variable


def _respelled(document: Document, settings: Settings) -> Settings:
    """Where both spellings are given, a variable wins over the file, and otherwise the newer one."""

    def older_wins(older: tuple[str, ...], newer: tuple[str, ...]) -> bool:
        if newer in document.origins:
            return False
        return older in document.origins or newer not in document.layout.lines

    gate, size = settings.allow_exec_activities, settings.max_deployment_file_bytes
    if gate is not None and older_wins(("allow_exec_activities",), ("allowed_exec_activities",)):
        settings = structs.replace(settings, allowed_exec_activities=gate)
    if size and older_wins(("max_deployment_file_bytes",), ("limits", "max_deployment_file_bytes")):
        limits = structs.replace(settings.limits, max_deployment_file_bytes=size)
        settings = structs.replace(settings, limits=limits)
    return settings


def _check(document: Document, settings: Settings) -> None:
    for name, retention in structs.asdict(settings.maintenance.gc.retention).items():
        if retention.enabled:
            path = ("maintenance", "gc", "retention", name, "enabled")
            document.report(path, "retention is not supported yet: Tekhen deletes nothing")
    taken = {"external"}
    for index, server in enumerate(settings.http_server):
        if server.name in taken:
            document.report(("http_server", index, "name"), f"another listener is named {server.name}")
        taken.add(server.name)

"""The tables and keys of deployment.toml."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tekhen.deployment.access import SecretPlace
from tekhen.deployment.model import Forwarding
from tekhen.formats.catalog import LockingStrategy, OnFailure
from tekhen.toml.tables import U32, Amount, Digest, Duration, Table, Unread

Name = Annotated[
    str, Meta(pattern="^[a-zA-Z0-9_]+$", description='a name of letters, digits and "_" (no "-")')
]
MinLevel = Literal["off", "trace", "debug", "info", "warn", "error"]


class Parameter(Table, frozen=True):
    name: str
    type: str


class CronExec(Table, frozen=True):
    lock_expiry: Duration = Duration(seconds=30)
    instance_limiter: U32 | Literal["unlimited"] = "unlimited"
    batch_size: U32 = 5
    tick_sleep: Duration = Duration(milliseconds=200)


class Exec(CronExec, frozen=True):
    locking_strategy: Literal["by_ffqns", "by_component_digest"] = "by_ffqns"


class WorkflowExec(Exec, frozen=True):
    locking_strategy: LockingStrategy = "auto"  # type: ignore[assignment]
    lock_extension_leeway: Duration | None = None


class Await(Table, frozen=True):
    kind: Literal["await"]
    non_blocking_event_batching: U32 = 100


class EnvVar(Table, frozen=True):
    key: str
    value: str | None = None
    optional: bool = False

    def problem(self) -> str | None:
        if self.optional and self.value is not None:
            return "optional applies only to a forwarded variable, not to one with a value"
        return None


class SecretReference(Table, frozen=True):
    name: str
    optional: bool = False


def reference_to(secret: str | SecretReference) -> SecretReference:
    return SecretReference(secret) if isinstance(secret, str) else secret


class NamedValue(Table, frozen=True):
    name: str
    value: str


class ExecSecrets(Table, frozen=True):
    """The oldest spelling of an exec activity's secrets."""

    env_vars: tuple[NamedValue, ...] = ()


class SecretsFromVariables(Table, frozen=True):
    """The oldest spelling of an allowed host's secrets."""

    env_vars: tuple[str | EnvVar, ...] = ()
    replace_in: tuple[SecretPlace, ...] = ()


class HostEntry(Table, frozen=True):
    pattern: str
    methods: Literal["*"] | tuple[str, ...] = ()
    request_url_regex: str | None = None
    secrets: tuple[str | SecretReference, ...] | SecretsFromVariables = ()
    replace_in: tuple[SecretPlace, ...] = ()


class Declared(Table, frozen=True, kw_only=True):
    """What every component that exports a function has."""

    ffqn: str
    name: Name | None = None
    params: tuple[Parameter, ...] | None = None
    return_type: str | None = None
    wit: str | None = None
    component_files: dict[str, Digest] | None = None


class Scripted(Declared, frozen=True, kw_only=True):
    location: str | None = None
    content: str | None = None
    content_digest: Digest | None = None
    component_digest: str | None = None
    exec: Exec = Exec()
    retry_exp_backoff: Duration = Duration(milliseconds=100)
    on_failure: OnFailure = "fail"
    logs_store_min_level: MinLevel = "debug"


class WorkflowJs(Scripted, frozen=True, kw_only=True):
    exec: WorkflowExec = WorkflowExec()
    blocking_strategy: Literal["await", "interrupt"] | Await = "await"
    lock_extension: bool = True
    lock_extension_leeway: Duration | None = None


class Activity(Scripted, frozen=True, kw_only=True):
    max_retries: U32 | Literal["unlimited"] = 5
    retry_backoff_factor: Annotated[float, Meta(ge=1.0, le=100.0)] = 2.0
    retry_max_backoff: Duration | None = None
    retry_jitter: Annotated[float, Meta(ge=0.0, le=1.0)] = 0.0
    forward_stdout: Forwarding = "db"
    forward_stderr: Forwarding = "db"
    env_vars: tuple[str | EnvVar, ...] = ()
    exposed_secrets: tuple[str | SecretReference, ...] = ()


class ActivityJs(Activity, frozen=True, kw_only=True):
    allowed_host: tuple[HostEntry, ...] = ()


class ActivityExec(Activity, frozen=True, kw_only=True):
    secrets: tuple[str | SecretReference, ...] | ExecSecrets = ()
    max_output_bytes: Amount = 4096
    params_via_stdin: bool = False


class RouteEntry(Table, frozen=True):
    route: str
    methods: tuple[str, ...] = ()


class WebhookJs(Table, frozen=True, kw_only=True):
    name: Name
    routes: tuple[str | RouteEntry, ...]
    http_server: str = "external"
    location: str | None = None
    content: str | None = None
    content_digest: Digest | None = None
    component_files: dict[str, Digest] | None = None
    logs_store_min_level: MinLevel = "debug"
    forward_stdout: Forwarding = "db"
    forward_stderr: Forwarding = "db"
    env_vars: tuple[str | EnvVar, ...] = ()
    exposed_secrets: tuple[str | SecretReference, ...] = ()
    allowed_host: tuple[HostEntry, ...] = ()
    backtrace_persist: bool = False


class CronEntry(Table, frozen=True, kw_only=True):
    name: Name
    ffqn: str
    schedule: str
    params: str = "[]"
    exec: CronExec = CronExec()


class Manifest(Table, frozen=True):
    obelisk_version: str | None = field(default=None, name="obelisk-version")
    workflow_js: tuple[WorkflowJs, ...] = ()
    activity_js: tuple[ActivityJs, ...] = ()
    activity_stub: tuple[Declared, ...] = ()
    activity_external: tuple[Declared, ...] = ()
    activity_exec: tuple[ActivityExec, ...] = ()
    webhook_endpoint_js: tuple[WebhookJs, ...] = ()
    cron: tuple[CronEntry, ...] = ()
    # Known so that they can be refused by name.
    activity_wasm: tuple[Unread, ...] = ()
    workflow_wasm: tuple[Unread, ...] = ()
    webhook_endpoint_wasm: tuple[Unread, ...] = ()
    activity_vm: tuple[Unread, ...] = ()

"""Reads a node's settings and policy from server.toml, app.toml and the environment."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import field, structs

from tekhen.config.policy_tables import PolicyKeys, PublicVariable
from tekhen.config.settings import AppName, Settings, open_document, read_settings
from tekhen.deployment.access import AllowedHost
from tekhen.deployment.manifest.environment import CheckContext, is_text
from tekhen.deployment.manifest.hosts import read_host
from tekhen.deployment.manifest.tables import SecretsFromVariables, reference_to
from tekhen.deployment.policy import API_TOKEN_VARIABLES, Policy, Secret, is_engine_setting, read_secret
from tekhen.formats.wit.quoting import cut
from tekhen.toml.document import Document
from tekhen.toml.layout import KeyPath
from tekhen.toml.mistakes import InvalidSettings, did_you_mean, in_reading_order
from tekhen.toml.tables import read_table

_KEYS = ("secrets", "public_env", "outbound_http")


class AppSettings(PolicyKeys, frozen=True):
    app_name: AppName | None = None
    obelisk_version: str | None = field(default=None, name="obelisk-version")


def load_configuration(
    server_config: Path | None,
    app_config: Path | None,
    environ: Mapping[str, str],
    flags: Mapping[str, str | None] | None = None,
    *,
    embedded: bool = False,
    allow_unset: bool = False,
) -> tuple[Settings, Policy]:
    """The other parameters are those of `load_settings`. Raises InvalidSettings."""
    server, settings = read_settings(server_config, environ, flags, embedded=embedded)
    documents = [server]
    holders: dict[str, tuple[Document, PolicyKeys]] = {
        key: (server, settings) for key in _KEYS if getattr(settings, key) is not None
    }
    policy = Policy(
        mode="server" if holders else "open",
        server_gate=settings.allowed_exec_activities,
        http_servers=frozenset(["external", *(each.name for each in settings.http_server)]),
    )
    if app_config is not None:
        documents.append(document := open_document(app_config))
        app = read_table(document, AppSettings)
        for key in _KEYS:
            if getattr(app, key) is not None and holders.setdefault(key, (document, app))[0] is server:
                document.report((key,), f"{server.file} has this key too; keep it in one of the two files")
        policy = replace(policy, mode="app", public_env={}, app_gate=app.allowed_exec_activities)
        if app.app_name and not environ.get("OBELISK_APP_NAME"):
            settings = structs.replace(settings, app_name=app.app_name)

    def context(key: str) -> tuple[CheckContext, PolicyKeys]:
        holder, keys = holders.get(key, (server, settings))
        # The operator's own entries may read variables that deployments may not.
        return CheckContext(holder, environ, replace(policy, public_env=None), allow_unset), keys

    if policy.mode != "open":
        policy = replace(policy, secrets=_secrets(*context("secrets")))
        policy = replace(policy, hosts=_hosts(*context("outbound_http")))
    if "public_env" in holders:
        policy = replace(policy, public_env=_public_env(*context("public_env")))
    if mistakes := [mistake for each in documents for mistake in each.mistakes]:
        raise InvalidSettings(in_reading_order(mistakes, server.file))
    return settings, replace(policy, warnings=tuple(str(w) for each in documents for w in each.warnings))


def _secrets(context: CheckContext, keys: PolicyKeys) -> dict[str, Secret]:
    secrets = {}
    for name, entry in (keys.secrets or {}).items():
        path, variable = ("secrets", name), entry.env or name
        value = read_secret(context.environ, variable)
        if is_engine_setting(variable) and variable not in API_TOKEN_VARIABLES:
            context.document.report(path, f"{cut(variable)} is one of the engine's own settings")
        elif value is None and not entry.optional:
            context.report_unset(path, variable)
        elif value and not is_text(value):
            context.document.report(path, f"the value of {cut(variable)} is not UTF-8 text")
        secrets[name] = Secret(variable, value, entry.optional, entry.exposed_to or {})
    return secrets


def _public_env(context: CheckContext, keys: PolicyKeys) -> dict[str, bool]:
    listed: list[tuple[KeyPath, str, bool]] = []
    for key, entry in (keys.public_env or {}).items():
        if isinstance(entry, PublicVariable):
            listed.append((("public_env", key), key, entry.optional))
        elif key == "allowed":
            listed += [(("public_env", key, index), name, False) for index, name in enumerate(entry)]
        else:
            context.document.report(("public_env", key), "expected {} or { optional = true }")
    for path, variable, optional in listed:
        if is_engine_setting(variable):
            context.document.report(path, f"{cut(variable)} is one of the engine's own settings")
        elif context.policy.secret_read_by(variable):
            context.document.report(path, f"{cut(variable)} cannot be both public and a secret")
        elif not optional and variable not in context.environ:
            context.report_unset(path, variable)
    return {variable: optional for _, variable, optional in listed}


def _hosts(context: CheckContext, keys: PolicyKeys) -> tuple[AllowedHost, ...]:
    hosts, registered = [], context.policy.secrets
    for index, entry in enumerate(keys.outbound_http.allowed_host if keys.outbound_http else ()):
        path = ("outbound_http", "allowed_host", index)
        if isinstance(entry.secrets, SecretsFromVariables):
            context.document.report((*path, "secrets"), "expected an array of names from [secrets]")
            continue
        names = [reference_to(each).name for each in entry.secrets]
        for name in names:
            if name not in registered:
                message = f"{cut(name)} is not in [secrets]{did_you_mean(name, registered)}"
                context.document.report((*path, "secrets"), message)
        if host := read_host(context, path, entry, names):
            hosts.append(host)
    return tuple(hosts)

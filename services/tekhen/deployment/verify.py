"""Turns a manifest and its files into a Deployment, or reports every mistake in them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import orjson
from msgspec import structs

from tekhen.core.catalog import Function, FunctionKind
from tekhen.deployment.document import Document
from tekhen.deployment.environment import resolve_env_vars
from tekhen.deployment.files import (
    Files,
    FolderFiles,
    PackageFiles,
    Unreadable,
    clean_text,
    decode,
    read_file,
)
from tekhen.deployment.js_syntax import scan
from tekhen.deployment.manifest import ActivityJs, Declared, Manifest, Scripted, WorkflowJs
from tekhen.deployment.mistakes import InvalidDeployment, Mistake, in_reading_order
from tekhen.deployment.model import Code, Component, Deployment, Package, digest_of
from tekhen.deployment.modules import ModuleGraph
from tekhen.deployment.settings import DEFAULT_FILE_BYTES
from tekhen.deployment.signatures import read_signature
from tekhen.deployment.sources import Sources
from tekhen.deployment.tables import read_table
from tekhen.deployment.toml_layout import KeyPath
from tekhen.deployment.unsupported import refuse_unsupported
from tekhen.wit.names import Ffqn, InvalidName, camel_case
from tekhen.wit.signature import Signature

_STORED_NAME = "deployment.toml"
_KINDS: dict[str, FunctionKind] = {
    "workflow_js": "workflow",
    "activity_js": "activity",
    "activity_stub": "stub",
    "activity_external": "external",
}


@dataclass(frozen=True)
class Options:
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    max_file_bytes: int = DEFAULT_FILE_BYTES
    suppress_type_checking_errors: bool = False
    allow_unavailable_runtime_config: bool = False


def load(manifest_path: Path, options: Options) -> Deployment:
    """Reads a manifest and the files it uses from its folder. Raises InvalidDeployment."""
    try:
        text = decode(read_file(manifest_path, max(options.max_file_bytes, DEFAULT_FILE_BYTES)))
    except Unreadable as error:
        raise InvalidDeployment([Mistake(str(manifest_path), None, None, f"the file {error}")]) from None
    files = FolderFiles(manifest_path.parent, options.max_file_bytes)
    verifier = _Verifier(str(manifest_path), text, files, options)
    return verifier.deployment(verifier.document.layout.with_entries(verifier.missing_digests))


def verify(package: Package, options: Options) -> Deployment:
    """Checks a package as `load` checks a folder. Raises InvalidDeployment."""
    files = PackageFiles(package.files, options.max_file_bytes)
    verifier = _Verifier(_STORED_NAME, clean_text(package.manifest), files, options)
    # Otherwise the package's digest would not stand for its code.
    for path, entries in verifier.missing_digests.items():
        for entry in entries:
            verifier.document.report(path, f"a packaged component must have {entry}")
    return verifier.deployment(package.manifest)


class _Verifier:
    def __init__(self, file: str, text: str, files: Files, options: Options) -> None:
        self.document = Document(file, text, InvalidDeployment)
        self.missing_digests: dict[KeyPath, list[str]] = {}
        self._files, self._options = files, options
        self._scan = cache(scan)  # Components share modules.
        self._components: dict[str, Component] = {}
        self._used: dict[str, bytes] = {}
        self._graphs: list[ModuleGraph] = []
        self._claims: dict[tuple[str, str], KeyPath] = {}
        self._uses_wit: dict[str, bool] = {}  # by interface

        refused = refuse_unsupported(self.document)
        manifest = read_table(self.document, Manifest)
        tables = {(key, index): table for key in _KINDS for index, table in enumerate(getattr(manifest, key))}
        for path in sorted(tables, key=lambda path: self.document.layout.lines.get(path, 0)):
            if path not in refused.paths:
                self._add(path, _KINDS[path[0]], tables[path])
        functions = refused.functions | {ffqn: each.function for ffqn, each in self._components.items()}
        for graph in self._graphs:
            graph.check_imports(functions, options.suppress_type_checking_errors)

    def deployment(self, manifest: str) -> Deployment:
        document = self.document
        if document.mistakes:
            raise InvalidDeployment(in_reading_order(document.mistakes, document.file))
        warnings = tuple(map(str, in_reading_order(document.warnings, document.file)))
        return Deployment(Package(manifest, self._used), self._components, warnings)

    def _add(self, path: KeyPath, kind: FunctionKind, table: Declared) -> None:
        ffqn = self._read_ffqn(path, table)
        name = table.name or (f"{ffqn.interface}.{ffqn.function}" if ffqn else "component")
        is_new = ffqn is not None and self._claim_function(path, ffqn, table)
        if (table.name or is_new) and (other := self._claim("name", name, path)):
            self.document.report((*path, "name"), f"{other} is also named {name}; give each its own name")

        sources = Sources(self.document, path, self._files)
        signature = read_signature(table, ffqn, sources)
        code = None
        if isinstance(table, Scripted):
            self._graphs.append(ModuleGraph(table, name, sources, self._scan))
            code = self._graphs[-1].code
        if entries := sources.pin(table):
            self.missing_digests[path] = entries
        self._used |= sources.used

        function = Function(table.ffqn, kind, signature, name, _component_digest(table.ffqn, signature, code))
        component = (
            self._configure(path, table, function, code)
            if isinstance(table, Scripted)
            else Component(function)
        )
        if is_new:
            self._components[table.ffqn] = component

    def _read_ffqn(self, path: KeyPath, table: Declared) -> Ffqn | None:
        try:
            ffqn = Ffqn.parse(table.ffqn)
        except InvalidName as error:
            self.document.report((*path, "ffqn"), str(error))
            return None
        if ffqn.is_reserved:
            self.document.report(
                (*path, "ffqn"),
                "the namespace obelisk and packages that end in -obelisk-ext, -obelisk-schedule "
                "or -obelisk-stub are reserved",
            )
        return ffqn

    def _claim(self, sort: str, name: str, path: KeyPath) -> str | None:
        """Describes the component that claimed the name first, if another did."""
        first = self._claims.setdefault((sort, name), path)
        return None if first == path else f"the {first[0]} on line {self.document.layout.lines[first]}"

    def _claim_function(self, path: KeyPath, ffqn: Ffqn, table: Declared) -> bool:
        interface, export, at_ffqn = ffqn.interface_name, camel_case(ffqn.function), (*path, "ffqn")
        if other := self._claim("ffqn", table.ffqn, path):
            self.document.report(at_ffqn, f"{ffqn} is already exported by {other}")
            return False
        if other := self._claim("export", f"{interface}.{export}", path):
            self.document.report(at_ffqn, f"JavaScript would call both this function and {other} {export}")
        other, uses_wit = self._claim("interface", interface, path), table.wit is not None
        if self._uses_wit.setdefault(interface, uses_wit) != uses_wit:
            self.document.report(at_ffqn, f"{interface} cannot mix inline and wit signatures; see {other}")
        return True

    def _configure(self, path: KeyPath, table: Scripted, function: Function, code: Code | None) -> Component:
        document, options = self.document, self._options
        function = structs.replace(
            function,
            locking_strategy=table.exec.locking_strategy,
            time_limit_ms=table.exec.lock_expiry.total_ms,
            retry_backoff_ms=table.retry_exp_backoff.total_ms,
        )
        if table.component_digest is not None:
            document.warn((*path, "component_digest"), "this key is obsolete and has no effect")
        if isinstance(table, WorkflowJs) and function.retry_backoff_ms == 0:
            document.report((*path, "retry_exp_backoff"), "a workflow's back-off cannot be zero")
        env = {}
        if isinstance(table, ActivityJs):
            function = structs.replace(function, max_retries=table.max_retries)
            allow_unset = options.allow_unavailable_runtime_config
            env = resolve_env_vars(
                document, (*path, "env_vars"), table.env_vars, options.environ, allow_unset
            )
            if table.exposed_secrets:
                document.warn((*path, "exposed_secrets"), "secrets are not delivered to components yet")
        limit = table.exec.instance_limiter
        return Component(
            function, code, None if isinstance(limit, str) else limit, table.logs_store_min_level, env
        )


def _component_digest(ffqn: str, signature: Signature, code: Code | None) -> str:
    """Executions record it, so the formula may never change."""
    params = [[param.name, param.type] for param in signature.params]
    modules = [code.entry, sorted(code.modules.items())] if code else None
    return digest_of(orjson.dumps([ffqn, params, signature.return_type, modules]))

"""The modules that the engine offers to workflows, and what each exports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tekhen.core.catalog import Function
from tekhen.wit.names import EXTENSIONS, Extension, camel_case, split_extension, with_extension

Role = Literal["builtin", "call", "schedule", "submit", "await_next", "get", "stub"]

WORKFLOW_MODULE = "obelisk:workflow@1.0.0"
DYNAMIC_MODULE = "obelisk:workflow-dynamic@1.0.0"
BUILTIN_MODULES = {
    WORKFLOW_MODULE: (
        "executionIdCurrent",
        "executionIdGenerate",
        "createJoinSet",
        "sleep",
        "randomU64",
        "randomU64Inclusive",
        "randomString",
        "getResult",
        "stub",
        "ChildError",
        "ChildExecutionError",
        "JoinSetExhaustedError",
    ),
    DYNAMIC_MODULE: ("call", "submit", "schedule"),
}

# The suffix of the export's name, by role.
_SUFFIXES: dict[Extension | None, dict[Role, str]] = {
    None: {"call": ""},
    "ext": {"submit": "Submit", "await_next": "AwaitNext", "get": "Get"},
    "schedule": {"schedule": "Schedule"},
    "stub": {"stub": "Stub"},
}


@dataclass(frozen=True, slots=True)
class HostExport:
    role: Role
    ffqn: str | None = None  # None for a builtin


def host_exports(specifier: str, functions: Mapping[str, Function]) -> dict[str, HostExport] | None:
    """By export name, or None if there is no such module. `functions` is keyed by FFQN."""
    if specifier in BUILTIN_MODULES:
        return dict.fromkeys(BUILTIN_MODULES[specifier], HostExport("builtin"))
    wanted, extension = split_extension(specifier)
    exports: dict[str, HostExport] | None = None
    for ffqn, function in functions.items():
        interface, _, name = ffqn.rpartition(".")
        if interface != wanted:
            continue
        exports = exports or {}
        if extension != ("schedule" if function.kind == "stub" else "stub"):
            for role, suffix in _SUFFIXES[extension].items():
                exports[camel_case(name) + suffix] = HostExport(role, ffqn)
    return exports


def host_specifiers(functions: Mapping[str, Function]) -> list[str]:
    """Every specifier that `host_exports` knows."""
    interfaces = sorted({ffqn.rpartition(".")[0] for ffqn in functions})
    extended = [with_extension(interface, extension) for interface in interfaces for extension in EXTENSIONS]
    return [*BUILTIN_MODULES, *interfaces, *extended]

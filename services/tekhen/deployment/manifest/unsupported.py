"""Components that Tekhen recognises but cannot run."""

from dataclasses import dataclass, field

from tekhen.formats.catalog import Function
from tekhen.formats.wit.quoting import cut
from tekhen.formats.wit.signature import Signature
from tekhen.toml.document import Document
from tekhen.toml.layout import KeyPath

_NEEDS_WASM = "needs a WebAssembly component runtime, which Tekhen does not have"
_REASONS = {
    "activity_wasm": _NEEDS_WASM,
    "workflow_wasm": _NEEDS_WASM,
    "webhook_endpoint_wasm": _NEEDS_WASM,
    "activity_vm": "needs a Linux VM and Nix store paths, which Tekhen does not have",
}
_REASONS_WITH_LOCATION = dict.fromkeys(
    ("activity_stub", "activity_external"),
    f"takes its signatures from a binary, and so {_NEEDS_WASM}; give ffqn with params or wit instead",
)


@dataclass(frozen=True)
class Refused:
    paths: set[KeyPath] = field(default_factory=set)
    # What they export, so that importing it is not reported as a second mistake.
    functions: dict[str, Function] = field(default_factory=dict)


def refuse_unsupported(document: Document) -> Refused:
    refused = Refused()
    for key, reason in (_REASONS | _REASONS_WITH_LOCATION).items():
        tables = document.values.get(key)
        for index, table in enumerate(tables if isinstance(tables, list) else ()):
            if not isinstance(table, dict) or (key in _REASONS_WITH_LOCATION and "location" not in table):
                continue
            name = table.get("name") or table.get("ffqn") or table.get("location") or "this component"
            document.report_shape((key, index), f"{cut(str(name), 200)} {reason}")
            refused.paths.add((key, index))
            if isinstance(ffqn := table.get("ffqn"), str):
                refused.functions[ffqn] = Function(ffqn, "activity", Signature(), "", "")
    return refused

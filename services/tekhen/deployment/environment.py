"""`env_vars` and `${V}`: what a deployment may take from the server's environment."""

import re
from collections.abc import Mapping, Sequence

from tekhen.deployment.document import Document
from tekhen.deployment.manifest import EnvVar
from tekhen.deployment.toml_layout import KeyPath
from tekhen.wit.quoting import cut, quote

_DEFAULT_DEPTH = 32
_REFERENCE = re.compile(r"\$\{([^{}]*?)(:?-|\})")
_BRACE = re.compile("[{}]")


def is_engine_setting(variable: str) -> bool:
    return variable.upper().startswith(("OBELISK__", "TEKHEN_", "OBELISK_API_TOKEN"))


class Lookup:
    """Reads variables for one manifest entry, noting what it could not have. Never quotes a value."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.refusals: list[str] = []
        self.unset: list[str] = []

    def get(self, variable: str) -> str | None:
        if is_engine_setting(variable):
            self.refusals.append(
                f"{cut(variable)} is one of the engine's own settings, which no component may read"
            )
            return ""
        value = self._environ.get(variable)
        if value and re.search("[\ud800-\udfff]", value):
            self.refusals.append(f"the value of {cut(variable)} is not UTF-8 text")
        return value

    def require(self, variable: str) -> str:
        if (value := self.get(variable)) is None:
            self.unset.append(variable)
        return value or ""

    def interpolate(self, text: str) -> str:
        closers, opened = {}, []
        for brace in _BRACE.finditer(text):
            if brace[0] == "{":
                opened.append(brace.start())
            elif opened:
                closers[opened.pop()] = brace.start()
        return self._expand(text, closers, 0, len(text), depth=0)

    def _expand(self, text: str, closers: dict[int, int], position: int, end: int, depth: int) -> str:
        if depth > _DEFAULT_DEPTH:
            self.refusals.append(f"defaults are nested more than {_DEFAULT_DEPTH} levels deep")
            return ""
        pieces = []
        while reference := _REFERENCE.search(text, position, end):
            variable, operator = reference.groups()
            closer = closers.get(reference.start() + 1)
            if closer is None:
                pieces.append(text[position : reference.end()])
                position = reference.end()
                continue
            if operator == "}":
                value = self.require(variable)
            else:
                given, unset_before = self.get(variable), len(self.unset)
                # Expanded even if unused, so that what is refused does not depend on what is set.
                value = self._expand(text, closers, reference.end(), closer, depth + 1)
                if given or (given is not None and operator == "-"):
                    value = given
                    del self.unset[unset_before:]
            pieces += [text[position : reference.start()], value]
            position = closer + 1
        return "".join(pieces) + text[position:end]


def resolve_env_vars(
    document: Document,
    path: KeyPath,
    entries: Sequence[str | EnvVar],
    environ: Mapping[str, str],
    allow_unset: bool,
) -> dict[str, str]:
    env: dict[str, str] = {}
    keys: set[str] = set()
    for index, entry in enumerate(entries):
        lookup, place = Lookup(environ), (*path, index)
        key, value = _resolve(entry, lookup)
        if not key or "=" in key or "\0" in key:
            place = place if isinstance(entry, str) else (*place, "key")
            document.report(place, f"{quote(key)} is not a variable's name")
            continue
        if key in keys:
            document.report(place, f"{cut(key)} is listed twice")
        keys.add(key)
        for refusal in lookup.refusals:
            document.report(place, refusal)
        for variable in lookup.unset:
            tell = document.warn if allow_unset else document.report
            tell(place, f"the environment variable {cut(variable)} is not set")
        if value is not None and not lookup.unset:
            env[key] = value
    return env


def _resolve(entry: str | EnvVar, lookup: Lookup) -> tuple[str, str | None]:
    if isinstance(entry, str):
        key, equals, literal = entry.partition("=")
        return key, literal if equals else lookup.require(key)
    if entry.value is not None:
        return entry.key, lookup.interpolate(entry.value)
    return entry.key, lookup.get(entry.key) if entry.optional else lookup.require(entry.key)

"""Fully qualified function names, and the names derived from them."""

import re
from typing import Literal

from msgspec import Struct

from tekhen.formats.wit.quoting import quote

Extension = Literal["ext", "schedule", "stub"]
EXTENSIONS: tuple[Extension, ...] = ("ext", "schedule", "stub")
NAME_CHARS = 1024

# Each word is all lower case or all upper case, and the first starts with a letter.
_WORD = "(?:[0-9]*+(?:[a-z][a-z0-9]*|[A-Z][A-Z0-9]*)|[0-9]+)"
_KEBAB = re.compile(f"(?=[A-Za-z]){_WORD}(?:-{_WORD})*")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+(?:-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?")
_FFQN = re.compile(r"([^:/]*):([^/]*)/([^@]*)(?:@(.*))?\.([^.]*)", re.DOTALL)


class InvalidName(ValueError):
    pass


class Ffqn(Struct, frozen=True):
    namespace: str
    package: str
    interface: str
    version: str | None
    function: str

    @classmethod
    def parse(cls, text: str) -> "Ffqn":
        """Reserved names parse too, since callers name extension functions: see `is_reserved`."""
        if len(text) > NAME_CHARS:
            raise _invalid(text, f"it is longer than {NAME_CHARS} characters")
        match = _FFQN.fullmatch(text)
        if match is None:
            raise _invalid(text, "expected namespace:package/interface[@version].function")
        ffqn = cls(*match.groups())
        for part in ("namespace", "package", "interface", "function"):
            if not is_kebab_case(name := getattr(ffqn, part)):
                raise _invalid(text, f"the {part} {quote(name)} is not kebab-case, like load-user")
        if ffqn.version is not None and not _VERSION.fullmatch(ffqn.version):
            raise _invalid(text, f"the version {quote(ffqn.version)} is not of the form 1.2.3")
        return ffqn

    @property
    def interface_name(self) -> str:
        version = "" if self.version is None else f"@{self.version}"
        return f"{self.namespace}:{self.package}/{self.interface}{version}"

    @property
    def is_reserved(self) -> bool:
        return self.namespace == "obelisk" or split_extension(self.interface_name)[1] is not None

    def __str__(self) -> str:
        return f"{self.interface_name}.{self.function}"


def _invalid(text: str, reason: str) -> InvalidName:
    return InvalidName(f"{quote(text, 200)} is not a function name: {reason}")


def is_kebab_case(name: str) -> bool:
    return _KEBAB.fullmatch(name) is not None


def camel_case(kebab: str) -> str:
    first, *rest = kebab.split("-")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def split_extension(specifier: str) -> tuple[str, Extension | None]:
    """`a:b-obelisk-ext/c@1.0.0` gives `("a:b/c@1.0.0", "ext")`. Any other text comes back unchanged."""
    package, slash, rest = specifier.partition("/")
    for extension in EXTENSIONS:
        if slash and package.endswith(suffix := f"-obelisk-{extension}"):
            return f"{package.removesuffix(suffix)}/{rest}", extension
    return specifier, None


def with_extension(interface_name: str, extension: Extension) -> str:
    """The inverse of `split_extension`."""
    return interface_name.replace("/", f"-obelisk-{extension}/", 1)

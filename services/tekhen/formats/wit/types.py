"""Structural types: their inline syntax, their canonical text, and the rules for a signature."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn

from tekhen.formats.wit.quoting import cut, quote
from tekhen.formats.wit.signature import Param, Signature

TYPE_DEPTH = 64
TYPE_CHARS = 65_536

INTEGER_RANGES = {
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{f"s{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
PRIMITIVES = frozenset({"bool", "f32", "f64", "char", "string", *INTEGER_RANGES})
GENERICS = frozenset({"list", "option", "tuple", "result"})
LABELLED = frozenset({"record", "variant", "enum", "flags"})
UNSUPPORTED = frozenset({"resource", "own", "borrow", "future", "stream", "map", "error-context"})

_TOKEN = re.compile(r"[\w-]+|\S")
_LABEL = re.compile(r"[A-Za-z0-9-]+")


class InvalidType(ValueError):
    pass


class TypeSyntaxError(InvalidType):
    def __init__(self, reason: str, position: int) -> None:
        super().__init__(f"{reason} (at character {position + 1})")
        self.position = position  # from 0


@dataclass(frozen=True, slots=True)
class Type:
    """`str()` gives the canonical text. Creating a type beyond the bounds raises InvalidType."""

    kind: str  # a primitive's name, or the keyword
    # One per element, arm or label. None: the arm or case has no type.
    members: tuple["Type | None", ...] = ()
    labels: tuple[str, ...] = ()
    text: str = field(init=False, compare=False)
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        present = [member for member in self.members if member]
        depth = 1 + max((member.depth for member in present), default=0)
        if depth > TYPE_DEPTH:
            raise InvalidType(_TOO_DEEP)
        # Measured before printing: named types can multiply.
        if (
            sum(len(member.text) for member in present) > TYPE_CHARS
            or len(text := self._print()) > TYPE_CHARS
        ):
            raise InvalidType(f"the type, written out, is longer than {TYPE_CHARS} characters")
        if self.kind in LABELLED | {"tuple"} and not self.members:
            raise InvalidType(f"an empty {self.kind} is not allowed")
        seen: set[str] = set()
        for label in self.labels:
            if label in seen:
                raise InvalidType(f"the {self.kind} names {quote(label)} twice")
            seen.add(label)
        object.__setattr__(self, "depth", depth)
        object.__setattr__(self, "text", text)

    def _print(self) -> str:
        if self.kind in LABELLED:
            form = "{}: {}" if self.kind == "record" else "{}({})"
            parts = [
                form.format(label, member) if member else label for label, member in self.by_label.items()
            ]
            return f"{self.kind} {{ {', '.join(parts)} }}"
        members = list(self.members)
        while members and members[-1] is None:
            members.pop()
        return f"{self.kind}<{', '.join(str(member or '_') for member in members)}>" if members else self.kind

    @property
    def by_label(self) -> dict[str, "Type | None"]:
        return dict(zip(self.labels, self.members, strict=True))

    def __str__(self) -> str:
        return self.text


_TOO_DEEP = f"the type is nested more than {TYPE_DEPTH} levels deep"


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    """Raises TypeSyntaxError."""
    parser = _Parser(text)
    parsed = parser.type(depth=1)
    if parser.token:
        parser.fail("the end of the type")
    return parsed


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self.token, self.position = "", 0
        self.advance()

    def advance(self) -> str:
        passed = self.token
        match = next(self._tokens, None)
        self.token, self.position = (match[0], match.start()) if match else ("", len(self._text))
        return passed

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(quote(token))

    def fail(self, expected: str) -> NoReturn:
        found = quote(self.token) if self.token else "the end"
        raise TypeSyntaxError(f"expected {expected}, found {found}", self.position)

    def type(self, depth: int) -> Type:
        start = self.position
        if depth > TYPE_DEPTH:
            raise TypeSyntaxError(_TOO_DEEP, start)
        if self.token in UNSUPPORTED:
            raise TypeSyntaxError(f"{self.token} types are not supported", start)
        if self.token not in PRIMITIVES | GENERICS | LABELLED:
            self.fail("a type, such as string, u32, list<string> or record { id: u64 }")
        kind = self.advance()
        labels: list[str] = []
        members: list[Type | None] = []
        if kind in LABELLED:
            self.expect("{")
            while not self.accept("}"):
                labels.append(self.label())
                members.append(self.payload(kind, depth + 1))
                self.separator("}")
        elif kind == "result":
            members = self.arms(depth + 1)
        elif kind in GENERICS:
            self.expect("<")
            members.append(self.type(depth + 1))
            self.separator(">")
            while kind == "tuple" and self.token != ">":
                members.append(self.type(depth + 1))
                self.separator(">")
            self.expect(">")
        try:
            return Type(kind, tuple(members), tuple(labels))
        except InvalidType as error:
            raise TypeSyntaxError(str(error), start) from None

    def separator(self, closer: str) -> None:
        if not self.accept(",") and self.token != closer:
            self.fail(f'"," or "{closer}"')

    def label(self) -> str:
        if not _LABEL.fullmatch(self.token):
            kebab = self.token.replace("_", "-")
            hint = f", such as {cut(kebab)}" if _LABEL.fullmatch(kebab) else ""
            self.fail(f'a name made of letters, digits and "-"{hint}')
        return self.advance()

    def payload(self, kind: str, depth: int) -> Type | None:
        if kind == "record":
            self.expect(":")
            return self.type(depth)
        if kind == "variant" and self.accept("("):
            payload = self.type(depth)
            self.expect(")")
            return payload
        return None

    def arms(self, depth: int) -> list[Type | None]:
        if not self.accept("<"):
            return [None, None]
        ok = None if self.accept("_") else self.type(depth)
        self.separator(">")
        err = None if ok and self.token == ">" else self.type(depth)
        if err:
            self.separator(">")
        self.expect(">")
        return [ok, err]


def make_signature(params: Iterable[Param | tuple[str, str]], return_type: str) -> Signature:
    """Takes types in any spacing. Raises InvalidType, also for a return type that cannot carry a failure."""
    pairs = ((param.name, param.type) if isinstance(param, Param) else param for param in params)
    checked = tuple(Param(name, parse_type(text).text) for name, text in pairs)
    returned = parse_type(return_type)
    if returned.kind != "result":
        shown = cut(returned.text)
        raise InvalidType(f"the return type must be a result, such as result<{shown}, string>, not {shown}")
    ok, err = returned.members
    if err and not _can_carry_a_failure(err):
        raise InvalidType(
            "the err arm of the return type must be absent, string, or a variant with the "
            f"payload-free case execution-failed, not {cut(err.text)}"
        )
    return Signature(checked, ok.text if ok else None, err.text if err else None)


def _can_carry_a_failure(err: Type) -> bool:
    if err.kind == "variant":
        return ("execution-failed", None) in err.by_label.items()
    return err.kind == "string"

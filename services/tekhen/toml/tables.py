"""Reads TOML values into msgspec structs. Unlike `msgspec.convert`, it goes on after a mistake.

Only a wrong choice or number is quoted in a message: any other value may be a credential.
"""

import re
from datetime import date, time
from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta, Struct, inspect

from tekhen.formats.wit.quoting import cut, quote
from tekhen.toml.document import Document
from tekhen.toml.layout import KeyPath
from tekhen.toml.mistakes import did_you_mean

U32 = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Amount = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Digest = Annotated[str, Meta(pattern="^sha256:[0-9a-fA-F]{64}$", description="sha256: and 64 hex digits")]
Unread = dict[str, Any]  # a table that is accepted whatever it holds

_T = TypeVar("_T", bound=Struct)
_LONGEST_MS = 100 * 365 * 24 * 3_600_000
_NOUNS: dict[type, str] = {
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "an array",
    dict: "a table",
}
_PYTHON_TYPES: dict[type, type] = {
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.StrType: str,
    inspect.LiteralType: str,
    inspect.VarTupleType: list,
    inspect.DictType: dict,
    inspect.StructType: dict,
}


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def problem(self) -> str | None:
        """What is wrong with the keys taken together. Asked only if each is right by itself."""
        return None


class Quantity(Table, frozen=True):
    """An amount in exactly one unit."""

    UNITS: ClassVar[dict[str, int]]

    def problem(self) -> str | None:
        given = [unit for unit in self.UNITS if getattr(self, unit) is not None]
        return None if len(given) == 1 else f"give exactly one of {', '.join(self.UNITS)}"

    def _total(self) -> int:
        return sum((getattr(self, unit) or 0) * factor for unit, factor in self.UNITS.items())


class Duration(Quantity, frozen=True):
    UNITS: ClassVar[dict[str, int]] = {
        "milliseconds": 1,
        "seconds": 1000,
        "minutes": 60_000,
        "hours": 3_600_000,
    }

    milliseconds: Amount | None = None
    seconds: Amount | None = None
    minutes: Amount | None = None
    hours: Amount | None = None

    @property
    def total_ms(self) -> int:
        return min(self._total(), _LONGEST_MS)  # People write "never" as a huge number.


class Size(Quantity, frozen=True):
    UNITS: ClassVar[dict[str, int]] = {"bytes": 1, "mib": 1 << 20, "gib": 1 << 30}

    bytes: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    mib: Annotated[int, Meta(ge=1, le=2**33)] | None = None
    gib: Annotated[int, Meta(ge=1, le=2**23)] | None = None

    @property
    def total_bytes(self) -> int:
        return self._total()


class Untyped(str):
    """A variable's text, to be read as whatever type its key has."""

    def readings(self) -> list[Any]:
        booleans = [self.lower() == "true"] if self.lower() in ("true", "false") else []
        integers = [int(self)] if re.fullmatch("-?[0-9]{1,30}", self) else []
        return [*booleans, *integers, str(self), re.findall(r"""[^\s,\[\]"']+""", self)]


def read_table(document: Document, table: type[_T]) -> _T:
    """Always returns a whole table: what was reported as malformed is blank in it."""
    result: _T = _read(document, (), document.values, inspect.type_info(table))
    return result


def _alternatives(of: inspect.Type) -> list[inspect.Type]:
    members = of.types if isinstance(of, inspect.UnionType) else (of,)
    return [member for member in members if not isinstance(member, inspect.NoneType)]


def _bare(of: inspect.Type) -> inspect.Type:
    return of.type if isinstance(of, inspect.Metadata) else of


def _read(document: Document, path: KeyPath, value: Any, of: inspect.Type) -> Any:
    if isinstance(of, inspect.AnyType):
        return value
    alternatives = _alternatives(of)
    readings = value.readings() if isinstance(value, Untyped) else [value]
    found = _NOUNS.get(str if isinstance(value, Untyped) else type(value), "")
    for reading in readings:
        for shape in map(_bare, alternatives):
            if (wanted := _PYTHON_TYPES[type(shape)]) is type(reading) or (wanted, type(reading)) == (
                float,
                int,
            ):
                if (fault := _fault(reading, shape)) is None:
                    return _read_members(document, path, reading, shape)
                found = fault
    if isinstance(value, date | time):
        found = "a date or time"
    expected = " or ".join(map(_describe, alternatives))
    document.report_shape(path, f"expected {expected}, found {found}")
    return _blank(alternatives[0])


def _fault(value: Any, of: inspect.Type) -> str | None:
    match of:
        case inspect.LiteralType(values=choices) if value not in choices:
            return quote(value) + did_you_mean(value, map(str, choices))
        case inspect.IntType(ge=int(low), le=int(high)) if not low <= value <= high:
            return str(value) if value.bit_length() < 128 else "a far larger one"
        case inspect.FloatType(ge=float(least), le=float(most)) if not least <= value <= most:
            return "a far larger one" if abs(value) > 2**128 else str(value)
        case inspect.StrType(pattern=str(pattern)) if not re.fullmatch(pattern, value):
            return "another string" if value else "an empty string"
    return None


def _read_members(document: Document, path: KeyPath, value: Any, of: inspect.Type) -> Any:
    match of:
        case inspect.VarTupleType(item_type=element):
            return tuple(_read(document, (*path, index), item, element) for index, item in enumerate(value))
        case inspect.DictType(value_type=element):
            return {key: _read(document, (*path, key), item, element) for key, item in value.items()}
        case inspect.StructType():
            return _read_struct(document, path, value, of)
    return value


def _read_struct(document: Document, path: KeyPath, value: dict[str, Any], of: inspect.StructType) -> Any:
    mistakes_before = len(document.mistakes)
    fields = {field.encode_name: field for field in of.fields}
    members = {}
    for key, item in value.items():
        if key in fields:
            members[fields[key].name] = _read(document, (*path, key), item, fields[key].type)
        elif of.forbid_unknown_fields:
            hint = did_you_mean(key, fields) or f"; the keys here are {cut(', '.join(fields), 400)}"
            document.report_shape((*path, key), f"unknown key{hint}")
    for key, field in fields.items():
        if field.required and key not in value:
            document.report_shape((*path, key), "this key is required")
            members[field.name] = _blank(field.type)
    table: Any = of.cls(**members)
    if len(document.mistakes) == mistakes_before:
        if problem := table.problem():
            document.report_shape(path, problem)
    elif isinstance(table, Quantity):
        document.disregard(path)
    return table


def _blank(of: inspect.Type) -> Any:
    match shape := _bare(_alternatives(of)[0]):
        case inspect.StructType(cls=table, fields=fields):
            return table(**{field.name: _blank(field.type) for field in fields if field.required})
        case inspect.LiteralType(values=choices):
            return choices[0]
        case inspect.VarTupleType():
            return ()
    return _PYTHON_TYPES[type(shape)]()


def _describe(of: inspect.Type) -> str:
    match of:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.LiteralType(values=choices):
            return " or ".join(f'"{choice}"' for choice in choices)
        case inspect.IntType(ge=int(low), le=int(high)):
            return f"an integer from {low} to {high}"
        case inspect.FloatType(ge=float(least), le=float(most)):
            return f"a number from {least:g} to {most:g}"
        case inspect.StructType(cls=table) if issubclass(table, Quantity):
            return f"a table with one of {', '.join(table.UNITS)}"
        case inspect.VarTupleType(item_type=inspect.StructType()):
            return "an array of tables"
    return _NOUNS[_PYTHON_TYPES[type(_bare(of))]]

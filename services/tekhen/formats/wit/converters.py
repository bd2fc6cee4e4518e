"""Compiles a type into a closure that checks a parsed JSON value and returns what to write for it.

A canonical converter gives each typed value one form. The other kind keeps the submitted form.
"""

import struct
from collections.abc import Callable
from typing import Any

import orjson

from tekhen.formats.wit.quoting import cut, quote
from tekhen.formats.wit.types import INTEGER_RANGES, Type

Convert = Callable[[Any], Any]

SAFE_INTEGER = 2**53 - 1
_F32 = struct.Struct("<f")
_F32_MAX = (2 - 2**-23) * 2**127


class Misfit(Exception):
    """Its place is built as it propagates, so that a valid value costs nothing extra."""

    place = ""

    def within(self, step: str) -> "Misfit":
        self.place = step + self.place
        return self


class Sparse:
    """A canonical record that was given without some of its options.

    Filling them in can make a value thousands of times larger, so that waits until its size is known.
    """

    __slots__ = ("_blank", "_blank_bytes", "given")

    def __init__(self, blank: dict[str, None], blank_bytes: int, given: dict[str, Any]) -> None:
        self._blank, self._blank_bytes, self.given = blank, blank_bytes, given

    def omitted_bytes(self) -> int:
        return self._blank_bytes - len(orjson.dumps(dict.fromkeys(self.given)))

    def filled(self) -> dict[str, Any]:
        return self._blank | self.given

    def __eq__(self, other: object) -> bool:
        return self.filled() == other


class ExponentFloat(float):
    """Versions of orjson spell exponents differently, so it is written in Python's fixed spelling."""

    __slots__ = ()


def snake_case(kebab: str) -> str:
    return kebab.replace("-", "_")


def describe(value: Any) -> str:
    match value:
        case None | bool():
            return orjson.dumps(value).decode()
        case str():
            return f"the string {quote(value)}"
        case list():
            return f"an array of length {len(value)}"
        case dict() if len(value) == 1:
            return f"an object with the key {quote(next(iter(value)))}"
        case dict():
            return f"an object with {len(value)} keys"
    return f"the number {cut(repr(value))}"


def _expected(wanted: object, value: Any, note: str = "") -> Misfit:
    return Misfit(f"expected {cut(str(wanted), 200)}, got {describe(value)}{note}")


def converter(of: Type | None, canonical: bool) -> Convert:
    return _unit if of is None else _COMPILERS[of.kind](of, canonical)


def _unit(value: Any) -> None:
    if value is not None:
        raise _expected("null, as this arm has no type", value)


def _exactly(python_type: type) -> Callable[[Type, bool], Convert]:
    def compile_(of: Type, canonical: bool) -> Convert:
        def convert(value: Any) -> Any:
            if type(value) is python_type:
                return value
            raise _expected(of, value)

        return convert

    return compile_


def _char(of: Type, canonical: bool) -> Convert:
    def convert(value: Any) -> Any:
        if type(value) is str and len(value) == 1:
            return value
        raise _expected("char (a string of one Unicode scalar)", value)

    return convert


def _integer(of: Type, canonical: bool) -> Convert:
    low, high = INTEGER_RANGES[of.kind]

    def convert(value: Any) -> Any:
        if type(value) is int and low <= value <= high:
            return value
        if type(value) is float and value.is_integer():
            # Compared as floats: the Number nearest to the largest u64 lies just above it.
            if abs(value) > SAFE_INTEGER and float(low) <= value <= float(high):
                raise _expected(
                    of, value, ", which may have been rounded: use a BigInt, or plain digits in JSON"
                )
            if low <= value <= high:
                return int(value)
        elif type(value) is not int:
            raise _expected(of, value)
        raise _expected(of, value, f", which is outside {low} to {high}")

    return convert


def _float(of: Type, canonical: bool) -> Convert:
    narrow = of.kind == "f32"

    def convert(value: Any) -> Any:
        if type(value) is not float and type(value) is not int:
            raise _expected(of, value)
        number = value + 0.0  # Also drops the sign of a zero, as JavaScript's JSON does.
        size = abs(number)
        if number != value or (narrow and (size > _F32_MAX or _F32.unpack(_F32.pack(number))[0] != number)):
            raise _expected(of, value, f", which an {of} cannot hold exactly")
        if 1e-4 <= size <= SAFE_INTEGER or not size:
            return number if canonical else value
        return ExponentFloat(number)

    return convert


def _option(of: Type, canonical: bool) -> Convert:
    some = converter(of.members[0], canonical)
    return lambda value: None if value is None else some(value)


def _list(of: Type, canonical: bool) -> Convert:
    element = converter(of.members[0], canonical)

    def convert(value: Any) -> Any:
        if type(value) is not list:
            raise _expected(of, value)
        converted: list[Any] = []
        try:
            for item in value:
                converted.append(element(item))
        except Misfit as misfit:
            raise misfit.within(f"[{len(converted)}]") from None
        return converted

    return convert


def _tuple(of: Type, canonical: bool) -> Convert:
    elements = [converter(member, canonical) for member in of.members]

    def convert(value: Any) -> Any:
        if type(value) is not list or len(value) != len(elements):
            raise _expected(of, value)
        for index, element in enumerate(elements):
            try:
                value[index] = element(value[index])
            except Misfit as misfit:
                raise misfit.within(f"[{index}]") from None
        return value

    return convert


def _spellings(of: Type) -> dict[str, str]:
    """The snake_case name for each accepted spelling of a label."""
    return {spelling: snake_case(label) for label in of.labels for spelling in (label, snake_case(label))}


def _choices(of: Type) -> str:
    return cut(", ".join(map(snake_case, of.labels)), 200)


def _record(of: Type, canonical: bool) -> Convert:
    members = {snake_case(label): member for label, member in of.by_label.items()}
    names = _spellings(of)
    fields = {name: converter(member, canonical) for name, member in members.items()}
    required = [name for name, member in members.items() if member and member.kind != "option"]
    blank = dict.fromkeys(fields)
    blank_bytes = len(orjson.dumps(blank))

    def convert(value: Any) -> Any:
        if type(value) is not dict:
            raise _expected(of, value)
        given = {}
        for key, item in value.items():
            name = names.get(key)
            if name is None:
                raise Misfit(f"unknown field {quote(key)}; the fields are {_choices(of)}")
            if name in given:
                raise Misfit(f"the field {name} is given twice, in both spellings")
            try:
                given[name] = fields[name](item)
            except Misfit as misfit:
                raise misfit.within(f".{key}") from None
        if len(given) != len(fields):
            for name in required:
                if name not in given:
                    raise Misfit(f"the field {name} is missing")
            if canonical:
                return Sparse(blank, blank_bytes, given)
        return blank | given if canonical else dict(zip(value, given.values(), strict=True))

    return convert


def _result(of: Type, canonical: bool) -> Convert:
    arms = {"ok": converter(of.members[0], canonical), "err": converter(of.members[1], canonical)}

    def convert(value: Any) -> Any:
        if type(value) is not dict or len(value) != 1 or (arm := next(iter(value))) not in arms:
            raise _expected('an object with one key, "ok" or "err"', value)
        try:
            return {arm: arms[arm](value[arm])}
        except Misfit as misfit:
            raise misfit.within(f".{arm}") from None

    return convert


def _cases(of: Type, canonical: bool) -> Convert:
    """A variant, or an enum, which is a variant without payloads."""
    names = _spellings(of)
    payloads = {
        snake_case(label): converter(member, canonical) for label, member in of.by_label.items() if member
    }

    def convert(value: Any) -> Any:
        has_payload = type(value) is dict and len(value) == 1
        key = next(iter(value)) if has_payload else value
        name = names.get(key) if type(key) is str else None
        if name is None:
            raise _expected(f"one of the cases {_choices(of)}", value)
        if has_payload != (name in payloads):
            form = f'"{name}" with no payload' if has_payload else f'{{"{name}": payload}}'
            raise _expected(form, value)
        written = name if canonical else key
        try:
            return {written: payloads[name](value[key])} if has_payload else written
        except Misfit as misfit:
            raise misfit.within(f".{key}") from None

    return convert


def _flags(of: Type, canonical: bool) -> Convert:
    names = _spellings(of)
    declared = [snake_case(label) for label in of.labels]

    def convert(value: Any) -> Any:
        if type(value) is not list:
            raise _expected(f"an array of the flags {_choices(of)}", value)
        given: set[str] = set()
        for index, item in enumerate(value):
            name = names.get(item) if type(item) is str else None
            if name is None:
                raise _expected(f"one of the flags {_choices(of)}", item).within(f"[{index}]")
            if name in given:
                raise Misfit(f"the flag {name} is given twice").within(f"[{index}]")
            given.add(name)
        return [name for name in declared if name in given] if canonical else value

    return convert


_COMPILERS: dict[str, Callable[[Type, bool], Convert]] = {
    **dict.fromkeys(INTEGER_RANGES, _integer),
    "bool": _exactly(bool),
    "string": _exactly(str),
    "char": _char,
    "f32": _float,
    "f64": _float,
    "option": _option,
    "list": _list,
    "tuple": _tuple,
    "record": _record,
    "result": _result,
    "variant": _cases,
    "enum": _cases,
    "flags": _flags,
}

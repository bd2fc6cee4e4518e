"""Checks JSON text against types. What comes out is stored, so it may never change for a given input."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from tekhen.wit.converters import Convert, Misfit, converter, describe
from tekhen.wit.signature import Signature
from tekhen.wit.types import parse_type

# orjson rounds an integer beyond 64 bits to a float, and the shortest such integer has 19 digits.
_has_long_number = re.compile("[0-9]{19}").search

# In our own words, which do not change with the parser's version.
_JSON_FAULTS = {
    "surrogate": "a string holds a lone surrogate, which is not Unicode text",
    "depth": "it is nested too deeply",
    "infinity": "a number is too large",
}


class TypeMismatch(ValueError):
    """The message names the place in the value, what was expected there and what was found."""


def check_params(signature: Signature, text: str) -> str:
    """Compact JSON that keeps the submitted spelling and order of names, and omits what was omitted."""
    return _convert_params(signature, _param_converters(signature, False), text)


def normalise_params(signature: Signature, text: str) -> str:
    """Equal parameters give equal text."""
    return _convert_params(signature, _param_converters(signature, True), text)


def normalise(type_text: str, text: str) -> str:
    """Equal values of the type give equal text."""
    try:
        return orjson.dumps(_normaliser(type_text)(_load(text))).decode()
    except Misfit as misfit:
        raise TypeMismatch(f"value{misfit.place}: {misfit}" if misfit.place else str(misfit)) from None


def is_permanent(err_type: str | None, normalised: str) -> bool:
    """Whether an activity that ended with this err must not be retried."""
    if err_type is None or not err_type.startswith("variant"):
        return False
    # Both "case" and {"case":…} open with the case's name, which needs no escapes.
    return "permanent" in normalised.split('"', 2)[1]


@lru_cache(maxsize=4096)
def _normaliser(type_text: str) -> Convert:
    return converter(parse_type(type_text), canonical=True)


@lru_cache(maxsize=4096)
def _param_converters(signature: Signature, canonical: bool) -> tuple[Convert, ...]:
    return tuple(converter(parse_type(param.type), canonical) for param in signature.params)


def _convert_params(signature: Signature, converters: tuple[Convert, ...], text: str) -> str:
    values = _load(text)
    if type(values) is not list:
        raise TypeMismatch(f"expected an array of parameters, got {describe(values)}")
    if len(values) != len(converters):
        names = ", ".join(param.name for param in signature.params)
        count = "1 parameter" if len(converters) == 1 else f"{len(converters)} parameters"
        raise TypeMismatch(f"expected {count}{f' ({names})' if names else ''}, got {len(values)}")
    for index, convert in enumerate(converters):
        try:
            values[index] = convert(values[index])
        except Misfit as misfit:
            name = signature.params[index].name
            raise TypeMismatch(f"parameter {index + 1} ({name}){misfit.place}: {misfit}") from None
    return orjson.dumps(values).decode()


def _load(text: str) -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        fault = next((words for clue, words in _JSON_FAULTS.items() if clue in error.msg), None)
        place = f"invalid JSON at line {error.lineno}, column {error.colno}"
        raise TypeMismatch(f"{place}: {fault}" if fault else place) from None
    if _has_long_number(text):
        with suppress(RecursionError):  # So deep a value fits no type, however its numbers are read.
            return json.loads(text)
    return value

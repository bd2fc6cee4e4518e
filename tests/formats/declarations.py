"""The constants of `formats/`, the fields of its stored records and its derived values, as plain data."""

import json
import pkgutil
import re
from importlib import import_module

import msgspec
from msgspec import inspect

from tekhen import formats
from tekhen.formats import envelopes, events, ids
from tekhen.formats.control_records import ControlRecord
from tekhen.formats.events import Envelope
from tekhen.formats.recordings import Recording
from tekhen.formats.wit.types import InvalidType, make_signature, parse_type
from tests.formats import samples


def constants():
    found = {}
    for each in pkgutil.walk_packages(formats.__path__, "tekhen.formats."):
        module = import_module(each.name)
        defined = re.findall(r"^([A-Z_][A-Z_0-9, ]*)(?::.*)? = ", _source(module), re.MULTILINE)
        for name in ", ".join(defined).split(", "):
            value = getattr(module, name, None)
            if isinstance(value, re.Pattern):
                value = [value.pattern, value.flags]
            if isinstance(value, frozenset):
                value = sorted(value)
            if isinstance(value, int | float | str | tuple | list | msgspec.Struct):
                found[f"{each.name.removeprefix('tekhen.formats.')}.{name}"] = msgspec.to_builtins(value)
    return found


def _source(module):
    with open(module.__file__) as file:
        return file.read()


def stored_structs():
    found, unseen = {}, [*inspect.multi_type_info([Envelope, ControlRecord, Recording])]
    while unseen:
        info = unseen.pop()
        if not isinstance(info, inspect.StructType):
            unseen += getattr(info, "types", ())
            unseen += [getattr(info, name) for name in ("item_type", "value_type") if hasattr(info, name)]
        elif info.cls not in found:
            found[info.cls] = info
            unseen += [field.type for field in info.fields]
    return found.values()


def fields():
    """A record leaves out a field that has its default, so defaults are as binding as names."""
    found = {}
    for info in stored_structs():
        found[info.cls.__name__] = [info.tag_field, info.tag]
        for field in info.fields:
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            written = "required" if field.required else msgspec.json.encode(default).decode()
            found[f"{info.cls.__name__}.{field.encode_name}"] = written
            for value in getattr(field.type, "values", ()):
                found[f"{info.cls.__name__}.{field.encode_name}={value}"] = "allowed"
    return found


def derivations():
    """What the format's functions give outside the fold, where the same answer is needed for good."""
    root = ids.idempotent_id("a:b/c.d", "key")
    delay = ids.delay_id(root, "n:a/b", 12)
    found = {
        "ids": [root, delay, ids.partition_of(delay, 1000), list(ids.membership(delay))],
        "id checks": [
            [check(text) for text in (root, delay, f"{root}.g:1_1", "g:1")]
            for check in (ids.is_execution_id, ids.is_top_level_id, ids.is_delay_id, ids.is_join_set_id)
        ],
        "verdict codes": list(events.VerdictCode),
        "envelope": envelopes.encode(events.PauseRequested(root)).decode(),
    }
    for text in samples.TYPES:
        found[f"type {text[:40]} {len(text)}"] = _or_refusal(lambda text: parse_type(text).text[:200], text)
    for text in samples.RETURN_TYPES:
        found[f"returns {text}"] = _or_refusal(lambda text: repr(make_signature([("a", " u8")], text)), text)
    return found


def _or_refusal(read, text):
    try:
        return read(text)
    except InvalidType as error:
        return f"refused: {error}"


def everything():
    return json.loads(
        json.dumps({"constants": constants(), "fields": fields(), "derivations": derivations()})
    )

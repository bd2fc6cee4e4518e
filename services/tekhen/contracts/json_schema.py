"""JSON Schema from Python types, in the keywords that draft 7 and OpenAPI 3.1 share.

msgspec does the work, except around TypedDicts: it refuses a union of them, as it could not decode one.
"""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, NotRequired, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec
from orjson import Fragment

from tekhen.api.shapes import events, executions, steps, values

Schema = dict[str, Any]

DRAFT_7 = "http://json-schema.org/draft-07/schema#"

# Other modules import these only under TYPE_CHECKING.
_SHAPE_MODULES = {"events": events, "executions": executions, "steps": steps, "values": values}
_UNION_NAMES: dict[object, str] = {
    values.Result: "Result",
    values.TypedResult: "TypedResult",
    executions.PendingState: "PendingState",
    executions.Log: "Log",
    events.EventContent: "EventContent",
    steps.Step: "Step",
    steps.StepResult: "StepResult",
    steps.ScheduleAt: "ScheduleAt",
}


class Definitions:
    """Collects the named schemas that a document refers to."""

    def __init__(self, prefix: str = "#/definitions/") -> None:
        self._prefix = prefix
        self._named: dict[str, Schema] = {}

    def by_name(self) -> dict[str, Schema]:
        return dict(sorted(self._named.items()))

    def schema_of(self, shape: Any) -> Schema:
        origin, arguments = get_origin(shape), get_args(shape)
        if not _holds_typed_dict(shape):
            return self._by_msgspec(shape)
        if is_typeddict(shape):
            return self._define(shape.__name__, self._object(shape))
        if origin in (Union, UnionType):
            choice = {"anyOf": [self.schema_of(member) for member in arguments]}
            return self._define(_UNION_NAMES[shape], choice) if shape in _UNION_NAMES else choice
        if origin is list:
            return {"type": "array", "items": self.schema_of(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.schema_of(arguments[1])}
        raise TypeError(f"no schema can be made of {shape}")

    def _object(self, shape: Any) -> Schema:
        properties, required = {}, []
        for key, hint in get_type_hints(shape, localns=_SHAPE_MODULES, include_extras=True).items():
            if get_origin(hint) is NotRequired:
                (hint,) = get_args(hint)
            elif key in shape.__required_keys__:
                required.append(key)
            properties[key] = self.schema_of(hint)
        described = {"description": inspect.cleandoc(shape.__doc__)} if shape.__doc__ else {}
        return {**described, "type": "object", "properties": properties, "required": required}

    def _by_msgspec(self, shape: Any) -> Schema:
        if shape is Fragment:
            return {}
        (schema,), named = msgspec.json.schema_components([shape], ref_template=self._prefix + "{name}")
        for name, definition in named.items():
            self._define(name, rewritten(definition, _portable))
        return rewritten(schema, _portable)

    def _define(self, name: str, schema: Schema) -> Schema:
        if self._named.setdefault(name, schema) != schema:
            raise TypeError(f"two different types are named {name}")
        return {"$ref": self._prefix + name}


def _holds_typed_dict(shape: Any) -> bool:
    inner = get_args(shape)[:1] if get_origin(shape) is Annotated else get_args(shape)
    return is_typeddict(shape) or any(map(_holds_typed_dict, inner))


def _portable(schema: Schema) -> Schema:
    """OpenAPI and AsyncAPI disagree on what a `discriminator` is, and the tags say the same."""
    return {keyword: value for keyword, value in schema.items() if keyword != "discriminator"}


def rewritten(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy with `change` applied to every schema in it, innermost first."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", "definitions"):
            copy[keyword] = {name: rewritten(member, change) for name, member in value.items()}
        elif keyword == "anyOf":
            copy[keyword] = [rewritten(member, change) for member in value]
        elif keyword in ("items", "additionalProperties") and isinstance(value, dict):
            copy[keyword] = rewritten(value, change)
    return change(copy)


def standalone(shape: Any, title: str) -> Schema:
    """A schema that fills a file of its own."""
    definitions = Definitions()
    root = definitions.schema_of(shape)
    named = definitions.by_name()
    if "$ref" in root:
        root = named.pop(root["$ref"].rpartition("/")[2])
    body = {keyword: value for keyword, value in root.items() if keyword != "title"}
    return {"$schema": DRAFT_7, "title": title, **body, **({"definitions": named} if named else {})}

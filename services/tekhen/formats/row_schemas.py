"""Names the tables and fields of rows, and converts rows that an earlier release stored."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from msgspec import NODEFAULT, inspect, msgpack

from tekhen.formats.snapshots import Schema
from tekhen.formats.tables import OUTPUTS, TABLES, Table, letter_index

StoredRow = tuple[bytes, bytes]  # a key and its value


class UnknownSchema(ValueError):
    """The rows have a table or a field that this release lacks."""


def _tables() -> list[Table[Any]]:
    return [*TABLES.values(), OUTPUTS]


def _parts(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.StructType):
        return [field.type for field in info.fields]
    named = [getattr(info, name) for name in ("item_type", "value_type") if hasattr(info, name)]
    return [*named, *getattr(info, "types", ()), *getattr(info, "item_types", ())]


def _array_structs(info: inspect.Type) -> Iterator[inspect.StructType]:
    if isinstance(info, inspect.StructType) and info.array_like:
        yield info
    for part in _parts(info):
        yield from _array_structs(part)


@cache
def _row_type(table: Table[Any]) -> inspect.Type:
    return inspect.type_info(table.row_type)


@cache
def current_schema() -> Schema:
    fields = {
        struct.cls.__name__: [field.name for field in struct.fields]
        for table in _tables()
        for struct in _array_structs(_row_type(table))
    }
    return Schema({table.letter: table.name for table in _tables()}, fields)


def converter(schema: Schema) -> Callable[[list[StoredRow]], list[StoredRow]]:
    """From rows in `schema` to today's, in the order of their keys. A field added since gets its default."""
    current = current_schema()
    by_name = {table.name: table for table in _tables()}
    unknown = [f"the table {name}" for name in schema.tables.values() if name not in by_name]
    unknown += [
        f"the field {struct}.{field}"
        for struct, fields in schema.fields.items()
        for field in fields
        if field not in current.fields.get(struct, ())
    ]
    if unknown:
        raise UnknownSchema(", ".join(unknown))
    changed = {struct for struct, fields in schema.fields.items() if fields != current.fields[struct]}
    outdated = {
        ord(letter): table
        for letter, name in schema.tables.items()
        if (table := by_name[name]).letter != letter
        or any(struct.cls.__name__ in changed for struct in _array_structs(_row_type(table)))
    }

    def convert(key: bytes, value: bytes) -> StoredRow:
        at = letter_index(key)
        if (table := outdated.get(key[at])) is None:
            return key, value
        if any(_array_structs(_row_type(table))):
            rearranged = _rearranged(msgpack.decode(value), _row_type(table), schema)
            value = table.encode(table.decode(msgpack.encode(rearranged)))
        return key[:at] + table.letter.encode() + key[at + 1 :], value

    return (lambda rows: sorted(convert(*row) for row in rows)) if outdated else (lambda rows: rows)


def _rearranged(value: Any, info: inspect.Type, schema: Schema) -> Any:
    if isinstance(info, inspect.UnionType):
        arm = next((arm for arm in info.types if _fits(value, arm)), None)
        return value if arm is None else _rearranged(value, arm, schema)
    if isinstance(info, inspect.StructType) and info.array_like:
        tags = 0 if info.tag is None else 1
        named = dict(zip(schema.fields[info.cls.__name__], value[tags:], strict=False))
        return value[:tags] + [
            _rearranged(named[field.name], field.type, schema) if field.name in named else _default(field)
            for field in info.fields
        ]
    if isinstance(info, inspect.StructType):
        types = {field.encode_name: field.type for field in info.fields}
        return {
            name: _rearranged(each, types.get(name, inspect.AnyType()), schema)
            for name, each in value.items()
        }
    if isinstance(info, inspect.DictType):
        return {name: _rearranged(each, info.value_type, schema) for name, each in value.items()}
    if isinstance(info, inspect.CollectionType):
        return [_rearranged(each, info.item_type, schema) for each in value]
    if isinstance(info, inspect.TupleType):
        return [_rearranged(*pair, schema) for pair in zip(value, info.item_types, strict=True)]
    return value


def _fits(value: Any, arm: inspect.Type) -> bool:
    if isinstance(arm, inspect.StructType) and arm.array_like:
        return isinstance(value, list) and (arm.tag is None or value[:1] == [arm.tag])
    if isinstance(arm, inspect.StructType):
        return isinstance(value, dict) and (arm.tag is None or value.get(arm.tag_field) == arm.tag)
    if isinstance(arm, inspect.DictType):
        return isinstance(value, dict)
    return isinstance(arm, inspect.CollectionType | inspect.TupleType) and isinstance(value, list)


def _default(field: inspect.Field) -> Any:
    if field.required:
        raise TypeError(f"the field {field.name} needs a default, since snapshots lack it")
    return field.default if field.default_factory is NODEFAULT else field.default_factory()

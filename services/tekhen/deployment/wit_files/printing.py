"""One function as WIT text. Records and similar types need names there, so names are generated."""

from tekhen.formats.wit.signature import Signature
from tekhen.formats.wit.types import LABELLED, Type, parse_type
from tekhen.protocol.names import Ffqn

_WORDS = """
    as async bool borrow char constructor enum export f32 f64 flags from func future import include interface
    list map option own package record resource result s16 s32 s64 s8 static stream string tuple type u16 u32
    u64 u8 use variant with world
"""
_KEYWORDS = frozenset(_WORDS.split())


def wit_text(ffqn: Ffqn, signature: Signature) -> str:
    names: dict[str, str] = {}  # by definition

    def spelt(wit: Type | None) -> str:
        if wit is None:
            return "_"
        if wit.kind not in LABELLED:
            members = list(map(spelt, wit.members))
            while members[-1:] == ["_"]:
                members.pop()
            return f"{wit.kind}<{', '.join(members)}>" if members else wit.kind
        form = "{}: {}" if wit.kind == "record" else "{}({})"
        parts = [
            form.format(_id(label), spelt(member)) if member else _id(label)
            for label, member in wit.by_label.items()
        ]
        return names.setdefault(f"{wit.kind} * {{ {', '.join(parts)} }}", f"t{len(names)}")

    params = ", ".join(f"{_id(param.name)}: {spelt(parse_type(param.type))}" for param in signature.params)
    function = f"{_id(ffqn.function)}: func({params}) -> {spelt(parse_type(signature.return_type))};"
    lines = [*(definition.replace("*", name) for definition, name in names.items()), function]
    version = f"@{ffqn.version}" if ffqn.version else ""
    body = "".join(f"  {line}\n" for line in lines)
    package = f"package {_id(ffqn.namespace)}:{_id(ffqn.package)}{version};"
    return f"{package}\n\ninterface {_id(ffqn.interface)} {{\n{body}}}\n"


def _id(name: str) -> str:
    return f"%{name}" if name in _KEYWORDS else name

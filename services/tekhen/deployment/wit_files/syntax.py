"""Parses one .wit file. Names are resolved later, and only those that a wanted function needs."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from tekhen.deployment.wit_files.tokens import Place, Tokens, WitError
from tekhen.formats.wit.types import GENERICS, LABELLED, PRIMITIVES, TYPE_DEPTH, UNSUPPORTED

_T = TypeVar("_T")


class ItemPath(NamedTuple):
    """Names an interface or a world."""

    package: str | None  # `namespace:name[@version]`; None: the package that mentions it
    name: str
    place: Place


@dataclass(frozen=True)
class Written:
    """A structural type whose members may be names."""

    kind: str
    place: Place
    members: tuple["TypeNode | None", ...] = ()
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Named:
    name: str
    place: Place
    interface: ItemPath | None = None  # None: the interface that mentions it


TypeNode = Written | Named


@dataclass(frozen=True)
class Func:
    params: dict[str, TypeNode]
    returns: TypeNode | None
    place: Place


@dataclass
class Interface:
    place: Place
    types: dict[str, TypeNode] = field(default_factory=dict)
    functions: dict[str, Func] = field(default_factory=dict)


@dataclass
class World:
    place: Place
    exports: list[ItemPath] = field(default_factory=list)
    includes: list[ItemPath] = field(default_factory=list)


@dataclass
class Block:
    """What one file adds to one package."""

    place: Place
    package: str | None = None  # None: a sibling file names it
    items: dict[str, Interface | World] = field(default_factory=dict)
    aliases: dict[str, ItemPath] = field(default_factory=dict)  # from `use` at the top level


def parse_file(file: str, text: str) -> list[Block]:
    """The file's own block, then its nested packages. Raises WitError."""
    return _Parser(file, text).file()


def _define(scope: dict[str, _T], name: str, value: _T, place: Place) -> None:
    if name in scope:
        raise WitError(f"{name} is defined twice", place)
    scope[name] = value


class _Parser(Tokens):
    def file(self) -> list[Block]:
        blocks = [own := Block(self.place)]
        while self.current:
            place = self.place
            if not self.accept("package"):
                self.package_item(own)
                continue
            namespace = self.name()
            self.expect(":")
            package = f"{namespace}:{self.name()}{self.version()}"
            if self.accept("{"):
                blocks.append(Block(place, package))
                while not self.accept("}"):
                    self.package_item(blocks[-1])
            elif own.package is None:
                self.expect(";")
                own.package, own.place = package, place
            else:
                raise WitError("the file already has a package declaration", place)
        return blocks

    def gates(self) -> None:
        while self.accept("@"):
            self.name()
            self.skip("(", ")")

    def package_item(self, block: Block) -> None:
        self.gates()
        place = self.place
        if self.accept("use"):
            path = self.path(self.name())
            _define(block.aliases, self.name() if self.accept("as") else path.name, path, place)
            self.expect(";")
        elif self.accept("interface"):
            _define(block.items, self.name(), self.interface(place), place)
        elif self.accept("world"):
            _define(block.items, self.name(), self.world(place), place)
        else:
            self.fail("package, interface, world or use")

    def path(self, first: str) -> ItemPath:
        return self.foreign_path(first) if self.accept(":") else ItemPath(None, first, self.place)

    def foreign_path(self, namespace: str) -> ItemPath:
        place, package = self.place, self.name()
        self.expect("/")
        name = self.name()
        return ItemPath(f"{namespace}:{package}{self.version()}", name, place)

    def interface(self, place: Place) -> Interface:
        interface = Interface(place)
        self.expect("{")
        while not self.accept("}"):
            self.gates()
            if not self.definition(interface.types):
                place, name = self.place, self.name()
                self.expect(":")
                _define(interface.functions, name, self.func(), place)
        return interface

    def world(self, place: Place) -> World:
        world = World(place)
        self.expect("{")
        while not self.accept("}"):
            self.gates()
            if self.accept("import"):
                self.extern()
            elif self.accept("export"):
                if path := self.extern():
                    world.exports.append(path)
            elif self.accept("include"):
                world.includes.append(self.path(self.name()))
                if self.accept("with"):
                    self.skip("{", "}")  # It can rename only what has no FFQN.
                    self.accept(";")
                else:
                    self.expect(";")
            elif not self.definition({}):
                self.fail("import, export, include, use or a type definition")
        return world

    def extern(self) -> ItemPath | None:
        """None for a function or interface written in place, which no FFQN can name."""
        path = ItemPath(None, self.name(), self.place)
        if self.accept(":"):
            if self.accept("interface"):
                self.interface(self.place)
                return None
            if self.current in ("func", "async"):
                self.func()
                return None
            path = self.foreign_path(path.name)
        self.expect(";")
        return path

    def func(self) -> Func:
        place = self.place
        self.accept("async")
        self.expect("func")
        params: dict[str, TypeNode] = {}
        for _ in self.items("(", ")"):
            name = self.name()
            self.expect(":")
            _define(params, name, self.type(), place)
        returns = self.type() if self.accept("->") else None
        self.expect(";")
        return Func(params, returns, place)

    def definition(self, types: dict[str, TypeNode]) -> bool:
        """Reads a `use` or a type definition, if one starts here."""
        place = self.place
        if self.accept("use"):
            path = self.path(self.name())
            self.expect(".")
            for _ in self.items("{", "}"):
                place, name = self.place, self.name()
                _define(types, self.name() if self.accept("as") else name, Named(name, place, path), place)
            self.expect(";")
        elif self.accept("type"):
            name = self.name()
            self.expect("=")
            _define(types, name, self.type(), place)
            self.expect(";")
        elif self.accept("resource"):
            _define(types, self.name(), Written("resource", place), place)
            if not self.accept(";"):
                self.skip("{", "}")
        elif self.current in LABELLED:
            kind = self.advance()
            _define(types, self.name(), self.labelled(kind, place), place)
        else:
            return False
        return True

    def labelled(self, kind: str, place: Place) -> Written:
        labels: list[str] = []
        members: list[TypeNode | None] = []
        for _ in self.items("{", "}"):
            self.gates()
            labels.append(self.name())
            if kind == "record":
                self.expect(":")
                members.append(self.type())
            elif kind == "variant" and self.accept("("):
                members.append(self.type())
                self.expect(")")
            else:
                members.append(None)
        return Written(kind, place, tuple(members), tuple(labels))

    def type(self, depth: int = 1) -> TypeNode:
        place, kind = self.place, self.current
        if depth > TYPE_DEPTH:
            raise WitError(f"the type is nested more than {TYPE_DEPTH} levels deep", place)
        if kind not in PRIMITIVES | GENERICS | UNSUPPORTED:
            return Named(self.name(), place)
        self.advance()
        if kind in UNSUPPORTED and self.current == "<":
            self.skip("<", ">")
        elif kind == "map":  # A keyword only in newer WIT.
            return Named(kind, place)
        if kind not in GENERICS:
            return Written(kind, place)
        members: list[TypeNode | None] = []
        if kind != "result" or self.current == "<":
            for _ in self.items("<", ">"):
                if kind == "list" and members and self.current.isdigit():
                    kind = "fixed-length list"
                    self.advance()
                elif kind == "result" and not members and self.accept("_"):
                    members.append(None)
                else:
                    members.append(self.type(depth + 1))
        if kind == "result":
            members += [None] * (2 - len(members))
        if kind != "tuple" and len(members) != (2 if kind == "result" else 1):
            raise WitError(f"{kind} cannot take {len(members)} types", place)
        return Written(kind, place, tuple(members))

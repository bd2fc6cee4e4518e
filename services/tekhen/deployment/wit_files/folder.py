"""The signatures that a folder of .wit files exports."""

from collections.abc import Mapping
from typing import NamedTuple

from tekhen.deployment.wit_files.syntax import Block, Interface, ItemPath, Named, TypeNode, World, parse_file
from tekhen.deployment.wit_files.tokens import Place, WitError
from tekhen.formats.wit.signature import Signature
from tekhen.formats.wit.types import (
    GENERICS,
    LABELLED,
    PRIMITIVES,
    TYPE_DEPTH,
    InvalidType,
    Type,
    make_signature,
)
from tekhen.protocol.names import Ffqn

# Following a name is a step too, and each level of a type may take a `use` and an alias.
_RESOLUTION_STEPS = 3 * TYPE_DEPTH


class NotExported(WitError):
    """`wanted` is the missing interface or function, and `offered` what there is of that sort."""

    def __init__(self, message: str, place: Place, wanted: str, offered: list[str]) -> None:
        super().__init__(message, place)
        self.wanted, self.offered = wanted, offered


class _Key(NamedTuple):
    package: str
    name: str

    def __str__(self) -> str:
        package, at, version = self.package.partition("@")
        return f"{package}/{self.name}{at}{version}"


class WitFolder:
    """`files` holds text by path. Those directly in `root` are the root package; the rest are its deps."""

    def __init__(self, files: Mapping[str, str], root: str = "") -> None:
        self.errors: list[WitError] = []  # With any of these, the folder gives no signatures.
        self._root_package: str | None = None
        self._blocks_by_item: dict[_Key, Block] = {}
        self._types: dict[tuple[_Key, str], Type] = {}
        for group, paths in _groups(files, root).items():
            parsed = []
            for path in paths:
                try:
                    parsed.append(parse_file(path, files[path]))
                except WitError as error:
                    self.errors.append(error)
            if len(parsed) == len(paths):
                self._add(parsed, is_root=group == root)
        if self._root_package is None and not self.errors:
            self.errors.append(WitError("no .wit file directly in the folder declares a package"))

    def _add(self, files: list[list[Block]], is_root: bool) -> None:
        package = next((own.package for own, *_ in files if own.package), None)
        if is_root:
            self._root_package = package
        blocks_by_item: dict[_Key, Block] = {}
        for own, *nested in files:
            if own.package not in (None, package):
                self.errors.append(WitError(f"another file in this folder declares {package}", own.place))
            if package is None and own.items:
                self.errors.append(WitError("declare a package first: package namespace:name;", own.place))
            for block in (own, *nested):
                for name, item in block.items.items():
                    if (
                        blocks_by_item.setdefault(_Key(block.package or package or "", name), block)
                        is not block
                    ):
                        self.errors.append(WitError(f"{name} is defined twice", item.place))
        # Deps often hold a second copy of a package.
        self._blocks_by_item = blocks_by_item | self._blocks_by_item

    def signature(self, ffqn: Ffqn) -> Signature:
        """Raises WitError."""
        if self.errors:
            raise self.errors[0]
        key, interface = self._exported(ffqn.interface_name)
        func = interface.functions.get(ffqn.function)
        if func is None:
            message = f"the interface {key} has no function {ffqn.function}"
            raise NotExported(message, interface.place, ffqn.function, list(interface.functions))
        if func.returns is None:
            raise WitError(f"{ffqn.function} must return a result", func.place)
        params = [(name, self._resolve(node, key, ()).text) for name, node in func.params.items()]
        try:
            return make_signature(params, self._resolve(func.returns, key, ()).text)
        except InvalidType as error:
            raise WitError(f"{ffqn.function}: {error}", func.place) from None

    def _item(self, key: _Key) -> Interface | World | None:
        return self._blocks_by_item[key].items[key.name] if key in self._blocks_by_item else None

    def _key(self, path: ItemPath, mentioned_in: _Key) -> _Key:
        if path.package is None:
            path = self._blocks_by_item[mentioned_in].aliases.get(path.name, path)
        return _Key(path.package or mentioned_in.package, path.name)

    def _interface(self, key: _Key, place: Place) -> Interface:
        if not isinstance(interface := self._item(key), Interface):
            raise WitError(f"the interface {key} is not defined in the folder or under its deps/", place)
        return interface

    def _default_world(self) -> tuple[_Key, World]:
        items = ((key, self._item(key)) for key in self._blocks_by_item if key.package == self._root_package)
        worlds = [(key, item) for key, item in items if isinstance(item, World)]
        if not worlds:
            raise WitError(f"the package {self._root_package} has no world to export its interfaces")
        if len(worlds) > 1:
            names = ", ".join(key.name for key, _ in worlds)
            raise WitError(f"the root package must have one world, but has {names}", worlds[1][1].place)
        return worlds[0]

    def _exported(self, wanted: str) -> tuple[_Key, Interface]:
        default, default_world = self._default_world()
        pending, seen = [(default, default_world)], {default}
        offered: list[str] = []
        missing_include: WitError | None = None
        while pending:
            mentioned_in, world = pending.pop()
            for path in world.exports:
                if str(key := self._key(path, mentioned_in)) == wanted:
                    return key, self._interface(key, path.place)
                offered.append(str(key))
            for path in world.includes:
                if not isinstance(included := self._item(key := self._key(path, mentioned_in)), World):
                    message = f"the world {key} is not defined in the folder or under its deps/"
                    missing_include = WitError(message, path.place)
                elif key not in seen:
                    seen.add(key)
                    pending.append((key, included))
        message = f"the world {default.name} does not export {wanted}"
        raise missing_include or NotExported(message, default_world.place, wanted, offered)

    def _resolve(self, node: TypeNode, mentioned_in: _Key, trail: tuple[TypeNode, ...]) -> Type:
        if any(node is passed for passed in trail):
            raise WitError("a type cannot contain itself", node.place)
        if len(trail) > _RESOLUTION_STEPS:
            raise WitError(f"the type is nested more than {TYPE_DEPTH} levels deep", node.place)
        trail = (*trail, node)
        if isinstance(node, Named):
            key = self._key(node.interface, mentioned_in) if node.interface else mentioned_in
            if (key, node.name) not in self._types:
                definition = self._interface(key, node.place).types.get(node.name)
                if definition is None:
                    raise WitError(f"the interface {key} has no type {node.name}", node.place)
                self._types[key, node.name] = self._resolve(definition, key, trail)
            return self._types[key, node.name]
        if node.kind not in PRIMITIVES | GENERICS | LABELLED:
            raise WitError(f"{node.kind} types are not supported", node.place)
        members = [self._resolve(member, mentioned_in, trail) if member else None for member in node.members]
        try:
            return Type(node.kind, tuple(members), node.labels)
        except InvalidType as error:
            raise WitError(str(error), node.place) from None


def _groups(files: Mapping[str, str], root: str) -> dict[str, list[str]]:
    """The paths that make up each package, the root's first. A file directly in deps/ stands alone."""
    groups: dict[str, list[str]] = {root: []}
    deps = f"{root}/deps" if root else "deps"
    for path in sorted(files):
        folder = path.rpartition("/")[0]
        groups.setdefault(path if folder == deps else folder, []).append(path)
    return groups

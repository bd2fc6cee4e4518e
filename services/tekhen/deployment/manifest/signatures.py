"""A component's signature, from its inline keys or its `wit` folder."""

import re
from functools import lru_cache

from tekhen.deployment.files import Unreadable, relative_path, wit_paths
from tekhen.deployment.manifest.sources import Sources
from tekhen.deployment.manifest.tables import Declared, Scripted
from tekhen.deployment.wit_files.folder import NotExported, WitFolder
from tekhen.deployment.wit_files.tokens import WitError
from tekhen.formats.wit.quoting import quote
from tekhen.formats.wit.signature import Param, Signature
from tekhen.formats.wit.types import InvalidType, make_signature, parse_type
from tekhen.protocol.names import Ffqn
from tekhen.toml.mistakes import Mistake, did_you_mean


def read_signature(table: Declared, ffqn: Ffqn | None, sources: Sources) -> Signature:
    """After a mistake the signature is incomplete, and serves only to check the rest."""
    if table.wit is None:
        return _inline(table, sources)
    for key in ("params", "return_type"):
        if getattr(table, key) is not None:
            sources.document.report((*sources.path, key), f"give either wit or {key}, not both")
    return _from_wit(table.wit, ffqn, sources)


def _inline(table: Declared, sources: Sources) -> Signature:
    document = sources.document
    params: list[Param] = []
    names: set[str] = set()
    for index, param in enumerate(table.params or ()):
        path, name = (*sources.path, "params", index), param.name.replace("_", "-")
        if not re.fullmatch("[A-Za-z0-9-]+", name):
            document.report((*path, "name"), f'{quote(param.name)} is not made of letters, digits and "-"')
        elif name in names:
            document.report((*path, "name"), f"two parameters are named {name}")
        elif name != param.name:
            document.warn((*path, "name"), f"{param.name} is read as {name}")
        names.add(name)
        try:
            params.append(Param(name, parse_type(param.type).text))
        except InvalidType as error:
            document.report((*path, "type"), f"parameter {quote(name)}: {error}")
    default = "result" if isinstance(table, Scripted) else "result<string, string>"
    try:
        return make_signature(params, default if table.return_type is None else table.return_type)
    except InvalidType as error:
        document.report((*sources.path, "return_type"), str(error))
        return Signature()


def _from_wit(written: str, ffqn: Ffqn | None, sources: Sources) -> Signature:
    try:
        root = relative_path(written)
    except Unreadable as error:
        sources.report("wit", f"{quote(written, 200)} {error}")
        return Signature()
    paths, texts = wit_paths(sources.files, root), {}
    if not paths:
        sources.report("wit", f"{quote(written, 200)} is not a folder with .wit files")
    for path in paths:
        try:
            texts[path] = sources.text(path)
        except Unreadable as error:
            sources.report("wit", f"{path} {error}")
    if not paths or len(texts) < len(paths):
        return Signature()
    folder = _parse_folder(root, tuple(texts.items()))
    errors = folder.errors
    if ffqn and not errors:
        try:
            return folder.signature(ffqn)
        except NotExported as error:
            place = f"{sources.files.shown(error.file or root)}:{error.line}"
            hint = did_you_mean(error.wanted, error.offered)
            sources.document.report((*sources.path, "ffqn"), f"{error.message} ({place}){hint}")
        except WitError as error:
            errors = [error]
    for fault in errors:
        if fault.file is None:
            sources.report("wit", fault.message)
        else:
            sources.document.mistakes.append(
                Mistake(sources.files.shown(fault.file), fault.line, None, fault.message)
            )
    return Signature()


@lru_cache(maxsize=8)  # Components share folders.
def _parse_folder(root: str, texts: tuple[tuple[str, str], ...]) -> WitFolder:
    return WitFolder(dict(texts), root)

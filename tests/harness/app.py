"""Builds a deployment folder from a test's own snippets."""

from pathlib import Path
from textwrap import dedent

import tomlkit


class App:
    """Each method returns the FFQN. `params` maps names to types; other keywords are keys of the table."""

    def __init__(self):
        self.tables = {}
        self.files = {}

    def workflow(self, ffqn, source, params=None, returns="result<string, string>", **keys):
        return self._with_code("workflow_js", ffqn, source, params, returns, keys)

    def activity(self, ffqn, source, params=None, returns="result<string, string>", **keys):
        return self._with_code("activity_js", ffqn, source, params, returns, keys)

    def stub(self, ffqn, params=None, returns="result<string, string>"):
        self.table("activity_stub", **_signature(ffqn, params, returns))
        return ffqn

    def file(self, path, source):
        self.files[path] = dedent(source).lstrip("\n")
        return path

    def table(self, kind, **keys):
        self.tables.setdefault(kind, []).append(keys)

    def _with_code(self, kind, ffqn, source, params, returns, keys):
        """The code of `ns:pkg/ifc.fn` goes to `ifc.fn.js`."""
        location = self.file(f"{ffqn.rpartition('/')[2]}.js", source)
        self.table(kind, location=location, **_signature(ffqn, params, returns), **keys)
        return ffqn

    def write(self, folder: Path) -> Path:
        for path, source in {**self.files, "deployment.toml": tomlkit.dumps(self.tables)}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(source)
        return folder / "deployment.toml"


def _signature(ffqn, params, returns):
    listed = [{"name": name, "type": type_} for name, type_ in (params or {}).items()]
    return {"ffqn": ffqn, "params": listed, "return_type": returns}

from pathlib import Path

import pytest

from tekhen.deployment.verify import Options, load
from tekhen.toml.mistakes import InvalidDeployment


class App:
    """A deployment's folder, which is also the working directory."""

    def load(self, manifest, files=None, **options):
        for name, content in {"deployment.toml": manifest, **(files or {})}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(Path("deployment.toml"), Options(**options))

    def mistakes(self, manifest, files=None, **options):
        with pytest.raises(InvalidDeployment) as error:
            self.load(manifest, files, **options)
        return str(error.value).splitlines()


@pytest.fixture
def app(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    return App()

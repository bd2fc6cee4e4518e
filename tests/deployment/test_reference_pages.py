import json
import re
from functools import reduce

from tekhen.config.settings import Settings, load_settings
from tekhen.formats.wit.codec import normalise
from tests.harness import manual


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", manual.page(page).read_text(), re.DOTALL)


def rows(page, pattern):
    return re.findall(pattern, manual.page(page).read_text(), re.MULTILINE)


def test_the_deployment_page(app):
    good, bad = blocks("deployment.md", "toml")
    deployment = app.load(good)
    assert deployment.warnings == ()
    assert deployment.components["cafe:orders/bar.brew"].env == {"CUP": "small"}
    assert app.mistakes(bad) == blocks("deployment.md", "text")[0].splitlines()


def test_the_types_page(app):
    examples = rows("types.md", r"^\| `(.+?)` \| `(.+?)` \|")
    assert len(examples) == 13
    assert [(type_, normalise(type_, text)) for type_, text in examples] == examples
    (manifest,), (wit,) = blocks("types.md", "toml"), blocks("types.md", "wit")
    (function,) = app.load(manifest, {"wit/orders.wit": wit}).functions.values()
    assert function.signature.ok == "record { name: string, cup-size: u8 }"


def test_the_settings_page(tmp_path):
    (text,) = blocks("settings.md", "toml")
    (tmp_path / "server.toml").write_text(text)
    assert load_settings(tmp_path / "server.toml", {}).limits.activities.v8.memory_bytes == 1 << 30
    overrides = dict(rows("settings.md", r"`(OBELISK__\w+)=(\w+)`"))
    assert load_settings(None, overrides).limits.workflows.v8.slots == 400
    defaults = rows("settings.md", r"^\| `([\w.]+)` \|.*\| `(.+)` \|$")
    assert len(defaults) >= 24
    for key, default in defaults:
        assert json.dumps(reduce(getattr, key.split("."), Settings())) == default

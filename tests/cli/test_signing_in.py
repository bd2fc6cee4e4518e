"""Tokens and sign-in links are printed only to a terminal."""

import re
from pathlib import Path

import pytest

from tests.cli.harness import APP
from tests.harness.engine import Engine
from tests.harness.server import Server
from tests.harness.waiting import eventually


@pytest.mark.parametrize("style", ["plain", "json"])
def test_a_log_holds_no_token_and_says_where_to_get_one(tmp_path, style):
    env = {"OBELISK__LOG__CONSOLE__STYLE": style, "OBELISK__LOG__CONSOLE__LEVEL": "debug"}
    with Server(tmp_path, "--empty", env=env) as server:
        server.launch()
        eventually(lambda: "is ready" in server.output)
        engine = Engine(f"http://{server.env['OBELISK__API__LISTENING_ADDR']}")
        engine.token = Path(re.search(r"It is in (\S+),", server.output)[1]).read_text()
        assert engine.request("GET", "/v1/executions").status == 200
    assert engine.token not in server.output
    assert "ticket" not in server.output
    assert "OBELISK_API_TOKEN" in server.output


def test_a_terminal_shows_the_token_and_the_link(tmp_path):
    with Server(tmp_path, "--empty", on_terminal=True) as server:
        engine = Engine(server.start().url)
        engine.token = re.search(r"token: (\w+)\n", server.output)[1]
        ticket = {"Tekhen-Ticket": re.search(r"ticket=(\w+)\n", server.output)[1]}
        assert engine.request("GET", "/v1/executions").status == 200
        assert engine.request("POST", "/ui/api/sign-in", headers=ticket).json == engine.token


def test_a_single_run_prints_no_sign_in_link_into_a_pipe(account):
    told = account.run("run", "-d", APP, "test:cli/values.echo", '["hi"]').stderr
    assert re.search(r"/ui#/executions/E_\w+ \(sign in with the token in \S+/tokens/", told)
    assert "ticket" not in told

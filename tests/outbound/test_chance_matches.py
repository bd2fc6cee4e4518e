"""A secret that can match by chance is looked for only where it can be, and every rewrite is logged."""

import json
import subprocess
import sys

import pytest
import tomlkit

from tests.harness.app import App
from tests.harness.engine import Engine, path_of
from tests.harness.hooks import Hooks
from tests.harness.mock_http import reply
from tests.harness.server import Server
from tests.outbound.sessions import entry, fetch, session_under

DATA = "postgresql://db postgres order 91234567 123456"
STRONG = "sk_live_4eC39HqLyjWD"
ECHO = "export default (text) => text"
REPLACED = "a secret was replaced in "


def test_only_code_that_has_the_value_is_searched_for_it(tmp_path, mock):
    app, text = App(), {"text": "string"}
    hosts = [{"pattern": mock.url, "methods": "*", "secrets": ["USER", "PIN", "KEY"], "replace_in": ["body"]}]
    owner = app.activity("t:c/work.owner", ECHO, text, allowed_host=hosts)
    other = app.activity("t:c/work.other", ECHO, text)
    exposed = app.activity("t:c/work.exposed", ECHO, text, exposed_secrets=["PIN"])
    get = "export default async (url) => (await fetch(url)).text()"
    reader = app.activity("t:c/work.read", get, text, allowed_host=hosts)
    shell = {"content": '#!/bin/sh\nprintf %s "$1"', "params": [{"name": "text", "type": "string"}]}
    app.table("activity_exec", ffqn="t:c/sh.other", return_type="result<string>", **shell)
    app.table("activity_exec", ffqn="t:c/sh.exposed", return_type="result<string>", secrets=["PIN"], **shell)
    hook = f"""export default async (request) => Response.json(
      [obelisk.executionIdCurrent(), obelisk.call("{other}", [await request.text()])])"""
    app.table("webhook_endpoint_js", name="hook", content=hook, routes=["/"])
    manifest, config = app.write(tmp_path / "app"), tmp_path / "server.toml"
    generate = [sys.executable, "-m", "tekhen", "generate", "secret-config-digest", "-d", manifest]
    policy = tomlkit.loads(subprocess.check_output(generate)).unwrap()
    policy["secrets"] |= {"USER": {}, "KEY": {}}
    config.write_text(tomlkit.dumps(policy | {"outbound_http": {"allowed_host": hosts}}))
    mock.respond = lambda _: reply(b"order 91234567, pin 123456")

    env = {"USER": "postgres", "PIN": "123456", "KEY": STRONG}
    with Server(tmp_path, "-d", manifest, "-s", config, env=env) as server:
        engine, hooks = Engine(server.start().url), Hooks(server)

        def places(run):
            lines = engine.get(path_of(run, "logs"), length=200)
            return [line["message"].removeprefix(REPLACED) for line in lines if line.get("level") == "warn"]

        def outcome(ffqn, text):
            run = engine.submit(ffqn, text)
            return engine.result(run)["ok"], places(run)

        for ffqn in (owner, other, "t:c/sh.other"):
            assert outcome(ffqn, DATA) == (DATA, [])
            assert outcome(ffqn, STRONG) == ("[secret]", ["the result"])
        for ffqn in (exposed, "t:c/sh.exposed"):
            assert outcome(ffqn, "postgres 123456") == ("postgres ******", ["the result"])
        answer, logged = outcome(reader, mock.url)
        assert answer.startswith("order 91234567, pin OBELISK_SECRET_")
        assert logged == [f"the response from 127.0.0.1:{mock.port}"]
        for sent, stored, logged in ((DATA, DATA, []), (STRONG, "[secret]", [f"the parameters for {other}"])):
            run, answer = hooks.post("/", sent).json
            assert (answer, places(run)) == (stored, logged)


async def test_a_response_is_searched_for_it_only_if_that_server_may_get_it(outbound, mock, other):
    mock.respond = other.respond = lambda _: reply(DATA.encode())
    entries = entry(mock.url, {"POST"}), entry(mock.url, {"GET"}, secrets=[]), entry(other.url, secrets=[])
    lines = []
    session = session_under(outbound, *entries, key="postgres", others=["123456"], lines=lines)
    assert ((await fetch(session, other.url)).body.decode(), lines) == (DATA, [])
    hidden = DATA.replace(" postgres ", f" {session.env['KEY']} ")
    assert ((await fetch(session, mock.url)).body.decode(), len(lines)) == (hidden, 1)


@pytest.mark.parametrize("template", ["x{}", "{}7", "{0}{0}", '"{}"'])
async def test_its_echo_is_found_whatever_it_was_sent_beside(outbound, mock, template):
    mock.respond = lambda seen: reply(json.dumps(seen.body.decode()).replace('\\"', "\\u0022").encode())
    session = session_under(outbound, entry(mock.url), key="hunter2")
    sent = template.format(session.env["KEY"])
    response = await fetch(session, mock.url, "POST", [("Content-Type", "text/plain")], sent.encode())
    assert json.loads(response.body) == sent


async def test_the_lines_of_one_run_are_bounded(outbound, mock):
    lines = []
    scrubber = session_under(outbound, entry(mock.url), key=STRONG, lines=lines).scrubber
    for _ in range(200):
        assert scrubber.stub_answer(json.dumps(STRONG)) == '"[secret]"'
    assert [line.message.removeprefix(REPLACED) for line in lines[99:]] == [
        "the answer to a stub",
        "further data of this run, which is not listed",
    ]

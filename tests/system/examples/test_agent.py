"""The agent's tokens reach its caller one by one."""

import json
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue

from tests.harness.hooks import Hooks
from tests.harness.mock_http import MockHttp
from tests.harness.server import Server

AGENT = Path(__file__).parents[3] / "examples" / "agent"


def test_the_model_may_hold_back_a_token_until_the_one_before_is_seen(tmp_path):
    events = SimpleQueue()
    stream = (f"data: {json.dumps(event)}\n\n".encode() for event in iter(events.get, None))
    with MockHttp(lambda _: (200, {}, stream)) as model:
        for file in filter(Path.is_file, AGENT.iterdir()):
            (tmp_path / file.name).write_text(file.read_text().replace("http://127.0.0.1:8104", model.url))
        arguments = ("-d", tmp_path / "deployment.toml", "--app-config", tmp_path / "app.toml")
        with (
            Server(tmp_path / "server", *arguments, env={"MODEL_KEY": "a-key"}) as server,
            closing(Hooks(server.start()).send("POST", "/ask", "How tall?")) as connection,
        ):
            response = connection.getresponse()
            # A last letter is held back if the server's random API token begins with it.
            for token in ("Very ", "tall ", "\n"):
                events.put({"token": token})
                assert response.read(len(token)) == token.encode()
            events.put({"move": {"answer": "Very tall"}})
            events.put(None)
            assert response.read() == b""

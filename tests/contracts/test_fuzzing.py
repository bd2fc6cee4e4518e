"""schemathesis against a real server. TEKHEN_TEST_FUZZ_SECONDS asks for a long run, with fresh inputs."""

import json
import os
import subprocess
import sys
from collections import Counter
from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator

from tests.contracts.schemas import REPO, closed_openapi, published
from tests.contracts.tour import take_tour
from tests.harness.engine import path_of
from tests.harness.mock_http import MockHttp
from tests.harness.server import TOKEN, Server

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
QUICK = ["--phases", "fuzzing", "--max-examples", "8", "--seed", "1"]
SECONDS = os.environ.get("TEKHEN_TEST_FUZZ_SECONDS")


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    with MockHttp() as outside, Server(tmp_path_factory.mktemp("fuzzed")) as server:
        yield take_tour(server, outside.url)


def known_inputs(tour):
    """Under an endpoint's last word are the ids that suit it."""
    listed = tour.engine.get("/v1/executions", show_derived=True, length=1000)

    def ids(**wanted):
        return [
            each["execution_id"]
            for each in listed
            if wanted.items() <= (each | each["pending_state"]).items()
        ]

    return {
        "executions": ids(),
        "finished": ids(status="finished"),
        "delays": tour.delay_ids,
        "deployments": [each["deployment_id"] for each in tour.engine.get("/v1/deployments")],
        "stub": ids(component_type="activity_stub", status="pending_at"),
        "cancel": ids(ffqn="t:c/flow.nap-cancellable"),
        "upgrade": ids(ffqn="t:c/flow.ask"),
        **dict.fromkeys(("export", "replay", "advance"), ids(component_type="workflow")),
        "digest": next(each["component_digest"] for each in listed if each["ffqn"] == "t:c/flow.ask"),
        "functions": [each["ffqn"] for each in tour.engine.get("/v1/functions", extensions=True)],
        "path": {"topic": ["inbox", "control"], "partition": [0]},
    }


@pytest.mark.slow
def test_the_server_serves_the_published_document(tour):
    assert tour.engine.get("/openapi.json") == published("openapi.json")


def test_the_answers_that_need_a_fitting_request_fit_the_document(tour):
    document = closed_openapi()

    def fitting_answer(method, any_id, action, body=None):
        reply = tour.engine.request(method, path_of(any_id, action), body)
        assert reply.status == 200, reply
        answers = document["paths"][path_of(any_id, action).replace(quote(any_id, safe=""), "{id}")]
        schema = answers[method.lower()]["responses"]["200"]["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(reply.json)
        return reply.json

    for execution_id in tour.execution_ids:
        for action in ("status", "events-and-responses", "logs"):
            fitting_answer("GET", execution_id, action)
    for action in ("pause", "unpause"):
        fitting_answer("PUT", tour.delay_ids[-1], action)
    stepped = tour.engine.submit("t:c/flow.ask", paused=True)
    for outcome in ("in_progress", "finished"):
        writes = fitting_answer("PUT", stepped, "replay")["captured_writes"]
        assert fitting_answer("PUT", stepped, "advance", {"captured_writes": writes})["type"] == outcome
        fitting_answer("PUT", f"{stepped}.o:1-reply_1", "stub", {"ok": "yes"})


@pytest.mark.timeout(180 + 2 * int(SECONDS or 0))
@pytest.mark.slow
def test_no_request_gets_a_server_error_or_an_answer_outside_the_document(tour, tmp_path):
    (tmp_path / "known.json").write_text(json.dumps(known_inputs(tour)))
    (tmp_path / "openapi.json").write_text(json.dumps(closed_openapi()))
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", tour.engine.url),
        *("--header", f"Authorization: Bearer {TOKEN}", "--max-redirects", "0", "--checks", CHECKS),
        *("--suppress-health-check", "all", "--warnings", "off", "--request-timeout", "60"),
        *(["--max-time", SECONDS] if SECONDS else QUICK),
    ]
    env = {"SCHEMATHESIS_HOOKS": str(REPO / "tests/contracts/real_inputs.py"), "FUZZ_FOLDER": str(tmp_path)}
    assert subprocess.run(command, cwd=tmp_path, env=env).returncode == 0

    answers = [line.split(" ", 1) for line in (tmp_path / "answers.txt").read_text().splitlines()]
    print(len(answers), "answers:", sorted(Counter(status for status, _ in answers).items()))
    succeeded = {route for status, route in answers if status.startswith("2")}
    print("Never succeeded:", sorted({route for _, route in answers} - succeeded))
    assert len(succeeded) > len(published("openapi.json")["paths"]) / 2, (
        "too few requests got past the checks"
    )

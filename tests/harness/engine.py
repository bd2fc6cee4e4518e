"""Drives a running engine over REST, in the words that tests use."""

import json
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from tests.harness.server import TOKEN
from tests.harness.waiting import PATIENCE_S, eventually


class Reply(NamedTuple):
    status: int
    text: str
    headers: object

    @property
    def json(self):
        return json.loads(self.text)


def path_of(any_id, action=""):
    collection = "delays" if any_id.startswith("Delay_") else "executions"
    return f"/v1/{collection}/{quote(any_id, safe='')}{action and '/'}{action}"


def failure_of(result):
    assert "execution_failure" in result, result
    return result["execution_failure"]


class Engine:
    def __init__(self, url):
        self.url = url
        self.token = TOKEN

    def request(self, method, path, body=None, headers=None, **query):
        """`body` is sent as JSON unless it is bytes. A header set to None is left out."""
        sent = {"Authorization": f"Bearer {self.token}", "Accept": "application/json"}
        if body is not None:
            sent["Content-Type"] = "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body)
        sent = {name: value for name, value in (sent | (headers or {})).items() if value is not None}
        query = {
            name: json.dumps(value) if isinstance(value, bool) else value for name, value in query.items()
        }
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE_S)
        try:
            connection.request(
                method, f"{path}?{urlencode(query, doseq=True)}" if query else path, body, sent
            )
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def get(self, path, **query):
        reply = self.request("GET", path, **query)
        assert reply.status == 200, reply
        return reply.json

    def submit(self, ffqn, *params, **fields):
        reply = self.request("POST", "/v1/executions", {"ffqn": ffqn, "params": params, **fields})
        assert reply.status == 201, reply
        return reply.json["ok"]

    def result(self, execution_id):
        """Waits for it."""
        return self.get(path_of(execution_id), follow=True)

    def run(self, ffqn, *params):
        return self.result(self.submit(ffqn, *params))

    def status(self, execution_id):
        return self.get(path_of(execution_id, "status"))

    def state(self, execution_id):
        """`pending_at`, `locked` and so on, or None if it does not exist."""
        reply = self.request("GET", path_of(execution_id, "status"))
        return None if reply.status == 404 else reply.json["pending_state"]["status"]

    def wait_for(self, execution_id, state="pending_at"):
        eventually(lambda: self.state(execution_id) == state, f"{execution_id} to be {state}")
        return execution_id

    def events(self, execution_id):
        """Every event, from version 0."""
        found = []
        path = path_of(execution_id, "events")
        while page := self.get(path, version=len(found), including_cursor=True, length=1000)["events"]:
            found += page
        return found

    def event_names(self, execution_id):
        """Such as `created`, or for a history event its type."""
        events = [event["event"] for event in self.events(execution_id)]
        names = [event if isinstance(event, str) else next(iter(event)) for event in events]
        return [
            event[name]["event"]["type"] if name == "history_event" else name
            for name, event in zip(names, events, strict=True)
        ]

    def steps(self, execution_id):
        """The history events: what the workflow's code asked for."""
        events = [event["event"] for event in self.events(execution_id)]
        return [event["history_event"]["event"] for event in events if "history_event" in event]

    def responses(self, execution_id):
        """Each response's own fields, and its `join_set_id`."""
        found = []
        path = path_of(execution_id, "responses")
        while page := self.get(path, cursor=len(found), length=1000)["responses"]:
            found += [response["event"]["event"] for response in page]
        return [{"join_set_id": response["join_set_id"], **response["event"]} for response in found]

    def logs(self, execution_id, **query):
        """Up to 200 lines, as (level, message)."""
        lines = self.get(path_of(execution_id, "logs"), length=200, **query)
        return [(line["level"], line["message"]) for line in lines]

    def descendants(self, execution_id):
        """Up to 1,000 ids, oldest first."""
        listed = self.get(
            "/v1/executions", execution_id_prefix=f"{execution_id}.", show_derived=True, length=1000
        )
        return [execution["execution_id"] for execution in reversed(listed)]

    def answer(self, stub_id, **result):
        """Waits for the stub to exist, and returns the reply."""
        eventually(lambda: self.state(stub_id), f"{stub_id} to exist")
        return self.request("PUT", path_of(stub_id, "stub"), result)

    def cancel(self, any_id):
        return self.request("PUT", path_of(any_id, "cancel"))

    def pause(self, any_id):
        return self.request("PUT", path_of(any_id, "pause"))

    def unpause(self, any_id):
        return self.request("PUT", path_of(any_id, "unpause"))

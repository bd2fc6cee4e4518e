"""`stream dead-letters`."""

from collections import Counter
from typing import NamedTuple

from tekhen.api.times import format_time
from tekhen.cli.colours import DIM, clipped, show
from tekhen.cli.debugger import remote, tail
from tekhen.cli.terminal import Problem, counted, note, say, say_json
from tekhen.client import Client
from tekhen.http_client import Shape

_OUTCOMES = {
    "accepted": ("accepted", "green"),
    "repeated": ("had been accepted before", "green"),
    "refused": ("still refused", "red"),
}


class Letter(NamedTuple):
    found: remote.Found
    fields: Shape

    @property
    def origin(self) -> str:
        return "{topic} {partition}:{offset}".format_map(self.fields)


def read(client: Client, tree: str | None, since: str | None, limit: int | None) -> list[Letter]:
    """Oldest first. A letter is published at least once, and listed once."""
    wanted = tail.Filter(client, "dead-letters", tree)
    if not remote.layout_of(client, "inbox").is_kafka:
        return []
    letters: dict[int, Letter] = {}
    for found in tail.Stored(client, "dead-letters", wanted, tail.Window(None, None, since, limit)).past():
        fields = tail.decode("dead-letters", found.value).fields
        if fields is not None and fields.keys() >= {"topic", "partition", "offset", "reason"}:
            letters.setdefault(hash(found.value), Letter(found._replace(value=None), fields))
    return list(letters.values())


def print_letters(_client: Client, letters: list[Letter], *, as_json: bool) -> None:
    if not letters:
        note("There are no dead letters.")
    for letter in letters:
        fields, created_at = letter.fields, format_time(letter.found.time_ms * 1000)
        if as_json:
            say_json({**fields, "created_at": created_at})
            continue
        show(
            (created_at, DIM),
            letter.origin,
            (fields.get("execution_id") or "", "blue"),
            (fields["reason"], "red"),
        )
        content = f"(base64) {fields['value_base64']}" if fields.get("value_base64") else fields.get("value")
        show(
            " ",
            "(null)" if content is None else clipped(content, 500),
            "(cut)" if fields.get("truncated") else "",
        )


def redrive(client: Client, letters: list[Letter], *, as_json: bool) -> None:
    outcomes: Counter[str] = Counter()
    for letter in letters:
        answer = client.request(
            "PUT", f"/dead-letters/{letter.found.partition}/{letter.found.offset}/redrive"
        )
        outcomes[answer["outcome"]] += 1
        if as_json:
            say_json({**{name: letter.fields[name] for name in ("topic", "partition", "offset")}, **answer})
        else:
            execution_id, reason = answer["execution_id"] or "", answer["reason"]
            show(
                letter.origin,
                (execution_id, "blue"),
                _OUTCOMES[answer["outcome"]],
                f"({reason})" if reason else "",
            )
    summary = (
        f"{counted(len(letters), 'dead letter')}: {outcomes['accepted']} accepted, "
        f"{outcomes['repeated']} accepted before, {outcomes['refused']} still refused"
    )
    if outcomes["refused"]:
        raise Problem(summary)
    (note if as_json else say)(f"{summary}.")

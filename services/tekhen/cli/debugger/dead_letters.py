"""`stream dead-letters`."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tekhen.api.times import format_time, parse_time_ns
from tekhen.cli.colours import DIM, clipped, show
from tekhen.cli.debugger import remote, tail
from tekhen.cli.terminal import Problem, counted, note, say, say_json
from tekhen.client import Client
from tekhen.formats.letters import letter_id
from tekhen.formats.limits import LETTERS_AT_ONCE
from tekhen.http_client import Shape

_OUTCOMES = {
    "accepted": ("accepted", "green"),
    "repeated": ("had been accepted before", "green"),
    "refused": ("still refused", "red"),
}
# A letter can reach the topic some time after the time that it bears.
_SETTLED_AFTER_MS = 60_000


class Choice(NamedTuple):
    tree: str | None
    since: str | None
    limit: int | None
    ids: frozenset[str]
    with_dismissed: bool

    @property
    def is_all(self) -> bool:
        return self.tree is None and self.since is None and self.limit is None and not self.ids


class Letter(NamedTuple):
    id: str
    found: remote.Found
    fields: Shape
    last_copy_ms: int

    @property
    def origin(self) -> str:
        return "{topic} {partition}:{offset}".format_map(self.fields)


def read(client: Client, choice: Choice) -> list[Letter]:
    """Oldest first."""
    wanted = tail.Filter(client, "dead-letters", choice.tree)
    letters: list[Letter] = []
    if remote.layout_of(client, "inbox").is_kafka:
        since, count = choice.since, None if choice.ids else choice.limit
        if since is None and not (choice.with_dismissed or choice.ids):
            since = client.get("/dead-letters/marks")["dismissed_before"]
        while True:
            stored = tail.Stored(client, "dead-letters", wanted, tail.Window(None, None, since, count))
            found, records = _distinct(stored.past())
            letters = list(_chosen(client, found, choice))
            if count is None or records < count or len(letters) >= (choice.limit or 0):
                break
            count *= 4
    if missing := choice.ids - {letter.id for letter in letters}:
        raise Problem(f"found no dead letter {', '.join(sorted(missing))}")
    return letters if choice.limit is None else letters[max(0, len(letters) - choice.limit) :]


def _distinct(records: Iterable[remote.Found]) -> tuple[list[Letter], int]:
    """A letter is published at least once, and listed once. Also gives the number of records."""
    letters: dict[str, Letter] = {}
    count = 0
    for found in records:
        count += 1
        fields = tail.decode("dead-letters", found.value).fields
        if fields is not None and fields.keys() >= {"topic", "partition", "offset", "reason"}:
            letter = Letter(letter_id(found.value or b""), found._replace(value=None), fields, 0)
            first = letters.get(letter.id, letter)
            letters[letter.id] = first._replace(last_copy_ms=max(first.last_copy_ms, found.time_ms))
    return list(letters.values()), count


def _chosen(client: Client, letters: list[Letter], choice: Choice) -> Iterator[Letter]:
    """With their marks among their fields. One that is named is taken even if it was dismissed."""
    for batch in _batches([each for each in letters if not choice.ids or each.id in choice.ids]):
        marks = client.get("/dead-letters/marks", id=[letter.id for letter in batch])
        before_ns = parse_time_ns(marks["dismissed_before"] or "") or 0
        for letter in batch:
            mark = marks["by_id"].get(letter.id, {"dismissed": False, "redriven_at": None})
            mark["dismissed"] |= letter.last_copy_ms * 1_000_000 < before_ns
            if choice.with_dismissed or choice.ids or not mark["dismissed"]:
                yield letter._replace(fields={**letter.fields, **mark})


def _batches(letters: list[Letter]) -> Iterator[list[Letter]]:
    return (letters[at : at + LETTERS_AT_ONCE] for at in range(0, len(letters), LETTERS_AT_ONCE))


def dismiss(client: Client, letters: list[Letter], *, is_all: bool, as_json: bool) -> None:
    """If they are all, one time stands for the older ones, however many those are."""
    before_ms = 0
    if is_all and letters:
        newest_ms = max(letter.last_copy_ms for letter in letters)
        before_ms = min(newest_ms + 1, time.time_ns() // 1_000_000 - _SETTLED_AFTER_MS)
        client.request("PUT", "/dead-letters/dismiss", json.dumps({"before": format_time(before_ms * 1000)}))
    for batch in _batches([letter for letter in letters if letter.last_copy_ms >= before_ms]):
        client.request("PUT", "/dead-letters/dismiss", json.dumps({"ids": [letter.id for letter in batch]}))
    for letter in letters if as_json else ():
        say_json({"id": letter.id, "dismissed": True})
    (note if as_json else say)(f"Dismissed {counted(len(letters), 'dead letter')}.")


def print_letters(_client: Client, letters: list[Letter], *, as_json: bool) -> None:
    if not letters:
        note("There are no dead letters.")
    for letter in letters:
        fields, created_at = letter.fields, format_time(letter.found.time_ms * 1000)
        if as_json:
            position = {"partition": letter.found.partition, "offset": letter.found.offset}
            say_json({"id": letter.id, **fields, "position": position, "created_at": created_at})
            continue
        show(
            (created_at, DIM),
            (letter.id, DIM),
            letter.origin,
            (fields.get("execution_id") or "", "blue"),
            (fields["reason"], "red"),
            (f"(redriven at {fields['redriven_at']})" if fields["redriven_at"] else "", "green"),
            "(dismissed)" if fields["dismissed"] else "",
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

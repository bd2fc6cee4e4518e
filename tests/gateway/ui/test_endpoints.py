"""What the pages read: timelines, the sentence, counts, filters and backtraces."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.store import changes
from tests.gateway.ui.conftest import FAN, ORDER
from tests.harness.engine import path_of
from tests.harness.waiting import eventually


class Reader:
    def __init__(self, engine, top_id):
        self.engine, self.path = engine, path_of(top_id, "timeline")
        self.cursor, self.bars = "", {}

    def page(self, length):
        page = self.engine.get(self.path, cursor=self.cursor, length=length)
        assert len(page["bars"]) <= length
        self.cursor = page["cursor"]
        self.bars |= {bar["id"]: bar for bar in page["bars"]}
        return page

    def catch_up(self, length=1000):
        """The ids that it was sent."""
        sent = []
        while True:
            page = self.page(length)
            sent += [bar["id"] for bar in page["bars"]]
            if not page["has_more"]:
                return sent


def summary(engine, execution_id):
    return engine.get(path_of(execution_id, "timeline"), length=0)["summary"]


def fan(engine, count):
    fan_id = engine.wait_for(engine.submit(FAN, count), "blocked_by_join_set")
    return fan_id, [f"{fan_id}.n:all_{number}" for number in range(1, count + 1)]


@pytest.mark.slow
def test_a_refresh_sends_only_what_has_changed(engine):
    fan_id, stubs = fan(engine, 30)
    reader = Reader(engine, fan_id)
    assert sorted(reader.catch_up(7)) == sorted(stubs)
    assert reader.catch_up() == []
    engine.answer(stubs[11], ok="x")
    assert reader.catch_up() == [stubs[11]]
    assert reader.bars[stubs[11]]["state"] == "finished_ok"


def test_a_reader_misses_nothing_however_pages_and_changes_interleave(engine):
    @settings(max_examples=15, derandomize=True, deadline=None, database=None)
    @given(st.permutations(range(6)), st.lists(st.integers(-1, 3), max_size=12))
    def check(order, moves):
        fan_id, stubs = fan(engine, 6)
        reader, unanswered = Reader(engine, fan_id), [stubs[index] for index in order]
        for move in moves:
            if move > 0:
                reader.page(move)
            elif unanswered:
                engine.answer(unanswered.pop(), ok="x")
        reader.catch_up(2)
        reader.catch_up(2)
        fresh = Reader(engine, fan_id)
        fresh.catch_up()
        assert reader.bars == fresh.bars

    check()


def test_a_reader_whose_journal_has_gone_gets_the_whole_tree_again(engine):
    fan_id, stubs = fan(engine, 3)
    reader = Reader(engine, fan_id)
    reader.catch_up()
    for _ in range(changes._MOST_TREES):
        summary(engine, engine.submit(FAN, 1, paused=True))
    engine.answer(stubs[0], ok="x")
    assert reader.catch_up() == stubs
    assert reader.bars[stubs[0]]["state"] == "finished_ok"
    assert engine.request("GET", reader.path, cursor="7").status == 400


def test_the_sentence_finds_the_stragglers(engine):
    fan_id, stubs = fan(engine, 5)
    answer = "someone to answer desk.report"
    assert summary(engine, fan_id) == f"Waiting for {answer}, or for any of 4 more in join set all."
    engine.pause(fan_id)
    assert summary(engine, fan_id) == "Waiting for someone to unpause flow.fan-cancellable."
    engine.unpause(fan_id)
    for stub in (stubs[0], stubs[1], stubs[4]):
        engine.answer(stub, ok="x")
    eventually(lambda: summary(engine, fan_id) == f"Waiting for {answer}, or for {answer}.")
    engine.answer(stubs[2], ok="x")
    eventually(lambda: summary(engine, fan_id) == f"Waiting for {answer}.")
    engine.answer(stubs[3], err="no")
    engine.result(fan_id)
    assert re.fullmatch(r"Ended with an error after [\d. ms]+\.", summary(engine, fan_id))


def test_a_cancelled_attempt_is_no_failure_and_a_back_off_ends_with_its_activity(engine, bank):
    def top(execution_id):
        page = engine.get(path_of(execution_id, "timeline"), length=0)
        assert not page["has_more"]
        return page["top"]

    running = engine.wait_for(engine.submit("shop:orders/steps.wait"), "locked")
    bank.refusals = 10**6
    retrying = engine.submit("shop:orders/steps.charge", 1)
    eventually(lambda: top(retrying).get("failures", 0) >= 2)
    for activity in (running, retrying):
        engine.cancel(activity)
        engine.result(activity)
    bank.refusals = 0
    assert [kind for kind, _, _ in top(running)["stretches"]] == ["stopped"]
    assert top(retrying)["stretches"][-1][2] <= top(retrying)["end_us"]


def test_lists_and_counts_filter_by_kind_and_time(engine):
    stub_counts = {
        "component_type": "activity_stub",
        "show_derived": True,
        "ffqn_prefix": "shop:orders/desk.re",
    }
    before = engine.get("/v1/execution-counts", **stub_counts)
    fan_id, stubs = fan(engine, 6)
    assert engine.get("/v1/execution-counts", **stub_counts) == before | {"pending": before["pending"] + 6}

    named = {"show_derived": True, "function": "shop:orders/desk.report"}
    assert engine.get("/v1/execution-counts", **named) == engine.get("/v1/execution-counts", **stub_counts)
    assert not any(engine.get("/v1/execution-counts", **named | {"function": "shop:orders/desk.re"}).values())

    def listed(**query):
        return [each["execution_id"] for each in engine.get("/v1/executions", show_derived=True, **query)]

    start, second, fifth = (engine.status(each)["created_at"] for each in (fan_id, stubs[1], stubs[4]))
    assert listed(created_from=start, component_type="workflow") == [fan_id]
    assert listed(created_from=start, component_type="activity_stub") == stubs[::-1]
    between = {"created_from": second, "created_to": fifth}
    assert listed(**between) == listed(**between, execution_id_prefix=fan_id) == stubs[4:0:-1]
    assert listed(**between, direction="newer", length=2) == [stubs[2], stubs[1]]
    assert listed(**between, cursor=stubs[2]) == [stubs[1]]
    assert listed(created_from=fifth, created_to=second) == []


def test_a_backtrace_names_the_line_and_writes_nothing(engine):
    order_id = engine.submit(ORDER, "vase", 1)
    eventually(lambda: "desk.approve" in summary(engine, order_id))
    reader = Reader(engine, order_id)
    reader.catch_up()
    events = engine.events(order_id)

    def line_at(version):
        found = engine.get(path_of(order_id, "backtrace"), version=version)
        (place,) = found["wasm_backtrace"]["frames"][0]["symbols"]
        path = f"/v1/components/{found['component_id']['component_digest']}/source"
        assert engine.request("GET", path, file="other.js").status == 404
        return engine.request("GET", path, file=place["file"]).text.split("\n")[place["line"] - 1].strip()

    assert line_at(reader.bars[f"{order_id}.o:1-reserve_1"]["version"]) == "reserve(item);"
    assert "progress" in line_at("first")
    assert "approval.joinNext()" in line_at("last")
    assert engine.request("GET", path_of(order_id, "backtrace"), version=0).status == 404
    assert engine.events(order_id) == events

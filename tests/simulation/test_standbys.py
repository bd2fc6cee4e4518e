from collections import Counter

import pytest

from tekhen.cluster.directory import Directory
from tekhen.formats.fold import apply
from tekhen.processor.owner import Owner
from tekhen.processor.takeovers import Takeovers
from tests.simulation.planting import first_violation, plant
from tests.simulation.standby_world import (
    LEASED,
    PREPARED,
    QUICK,
    QUIET,
    SETTLES,
    STEADY,
    TAKEN,
    StandbyWorld,
)

_EVENT = "OwnerChanged(known.epoch, self._node, self._url)"
_CLAIM = f"self._log.inbox(number).append_ahead(envelopes.encode({_EVENT}), id)"

# A function, a piece of its source, what replaces that, a drill, and the promises that may catch it.
PLANTED = {
    "a former owner ends leases": (
        apply._apply_step,
        "if event.owner and",
        "if False and",
        "vanish",
        {LEASED},
    ),
    "an owner does not answer a question": (
        Takeovers._step,
        "and ownership.is_questioned",
        "and False",
        "cut_link",
        {STEADY},
    ),
    "a standby takes over without asking": (
        Takeovers._question,
        "not ownership.is_questioned",
        "False",
        "cut_link",
        {STEADY},
    ),
    "a standby keeps asking": (Takeovers._doubts, "not absence.has_answered", "True", "cut_link", {QUIET}),
    "the first to reach Kafka again takes everything": (
        Takeovers._step,
        "now + _ROUNDS_AFTER_OUTAGE",
        "now",
        "outage",
        {STEADY},
    ),
    "a node that went silent takes its share back at once": (
        Takeovers._step,
        "self._balancing.begin(now)",
        "pass",
        "freeze",
        {STEADY, SETTLES},
    ),
    "the old owner does not yield": (
        Takeovers._step,
        "self._owned & named",
        "self._owned",
        "freeze",
        {SETTLES},
    ),
    "a node that stops does not hand over": (
        Takeovers._hand_over,
        "sorted(self._held)",
        "()",
        "stop",
        {QUICK},
    ),
    "a spare replica is kept": (Takeovers._is_needed, "view.is_complete", "False", "join", {SETTLES}),
    "a node claims before it has caught up": (
        Takeovers._pursue,
        "    return is_wanted",
        f"    if is_wanted and not absence: {_CLAIM}\n    return is_wanted",
        "join",
        {PREPARED},
    ),
    "requests stay with a frozen owner": (
        Directory._update,
        "each.epoch > latest[number].epoch",
        "status.url == each.url",
        "freeze",
        {QUICK, SETTLES},
    ),
    "nodes that have lost Kafka are waited for": (
        Takeovers._succeeds,
        " & {*self._heartbeats.group.urls}",
        "",
        "isolate_holders",
        {TAKEN},
    ),
    "an owner is mistaken for the next process at its address": (
        Takeovers._is_in_group,
        "self._directory.owners.get(number)",
        "self._directory.ownerships[number].url",
        "restart_unheard",
        {TAKEN},
    ),
    "a slow log keeps a dead owner in place": (
        Takeovers._question,
        " and self._is_in_group(number)",
        "",
        "kill_on_slow_log",
        {TAKEN},
    ),
    "a new owner ends the attempts that are running": (
        Owner._take_charge,
        "if self._shared.log.is_shared:",
        "if False:",
        "join",
        {LEASED},
    ),
}


@pytest.mark.slow
def test_a_fixed_set_of_seeds_keeps_every_promise_through_every_drill():
    seen, drills = Counter(), set()
    for seed in range(len(StandbyWorld.drills)):
        world = StandbyWorld(seed).run()
        assert world.violation is None, world.report(seed)
        seen += world.oracle.seen
        drills |= {parts[1] for _, parts in world.trace if parts[0] == "drill"}
    assert drills == set(StandbyWorld.drills)
    assert {("OwnerChanged", "stale"), ("OwnerQuestioned", "accepted"), ("Decided", "stale")} <= seen.keys()


@pytest.mark.parametrize("bug", PLANTED)
@pytest.mark.slow
def test_a_planted_bug_is_caught(bug, monkeypatch):
    function, right, wrong, drill, expected = PLANTED[bug]
    plant(monkeypatch, function, right, wrong)
    monkeypatch.setattr(StandbyWorld, "drills", (drill,))
    monkeypatch.setattr(StandbyWorld, "settles_within_s", 60)

    seed, world = first_violation(StandbyWorld, bug, 60)
    assert world.violation.promise in expected, world.report(seed)

import re

from tests.cli.debugger.shop import APPROVE, PATIENT, PLACE, RESERVE, SPREAD
from tests.cli.harness import HOSTILE, is_harmless
from tests.harness.waiting import eventually


def test_the_tree_says_what_each_part_waits_for(embedded):
    engine = embedded.engine
    top = engine.submit(SPREAD, HOSTILE)
    engine.wait_for(f"{top}.n:all_1.o:2-approve_1")
    eventually(lambda: "temporarily_failed" in engine.event_names(f"{top}.n:all_2"))
    shown = embedded.run("execution", "tree", top).stdout
    assert is_harmless(shown)
    timeless = re.sub(r"\d{4}-[-\d :.]+UTC", "T", re.sub(r"(?m) \([\dhms. ]+\)$", "", shown))
    assert re.sub(r'after ".*', "after …", timeless).splitlines() == [
        f"{top} {SPREAD} blocked on o:1-sleep, with a delay due at T",
        f"├─ n:all_1 {PLACE} blocked on o:2-approve",
        f"│  ├─ o:1-reserve_1 {RESERVE} ok",
        f"│  └─ o:2-approve_1 {APPROVE} waiting for an answer",
        f"└─ n:all_2 {PATIENT} due at T, to retry after …",
    ]


def test_following_prints_changes_until_the_end(operator):
    workflow, stub = operator.waiting_order("followed")
    following = operator.start("execution", "tree", "--follow", workflow)
    following.expect("waiting for an answer")
    operator.engine.answer(stub, err="no")
    assert following.wait() == 0
    assert f"{APPROVE} err" in following.output
    assert f"{workflow} {PLACE} err" in following.output
    assert following.output.count(RESERVE) == 1

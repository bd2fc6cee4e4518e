"""The audit of a chaos run must be able to fail."""

import json
from types import SimpleNamespace

import pytest

from tests.chaos.audit import findings
from tests.chaos.bank import ACCOUNTS, APP, TRANSFER, Bank, memo
from tests.chaos.clients import Transfer
from tests.harness.engine import Engine, path_of
from tests.harness.mock_http import MockHttp, Seen
from tests.harness.server import Server


@pytest.fixture
def books(tmp_path):
    """The bank, the clients and the histories after one real transfer and one real refund."""
    bank, clients, histories = (
        Bank(seed=1),
        SimpleNamespace(marked_memos={}, tried={}, acknowledged=set()),
        {},
    )
    large_ids = filter(memo, (f"E_{number:026}" for number in range(100)))
    with MockHttp(bank.respond) as mock, Server(tmp_path) as server:
        engine = Engine(server.start("-d", APP.write(tmp_path / "app")).url)
        for target, outcome in [(ACCOUNTS[2], "moved"), (ACCOUNTS[0], "refunded")]:
            run = next(large_ids)
            body = {"ffqn": TRANSFER, "params": [mock.url + memo(run), ACCOUNTS[1], target, 3]}
            assert engine.request("PUT", path_of(run), body).status == 201
            assert engine.result(run) == {"ok": outcome}
            clients.tried[run] = Transfer(run, ACCOUNTS[1], target, 3)
            clients.acknowledged.add(run)
            histories |= {each: engine.events(each) for each in (run, *engine.descendants(run))}
    return bank, clients, histories


def test_true_books_pass_and_each_kind_of_loss_is_found(books):
    bank, clients, histories = books
    moved, refunded = clients.tried
    assert list(findings(*books)) == []

    del histories[moved]
    child = next(each for each in histories if each.startswith(f"{refunded}."))
    histories[child][0]["event"]["created"]["params"][0] += "0"
    bank.calls[f"{refunded} refund"] += 10
    bank.respond(Seen("POST", "/", {}, json.dumps({"key": "stray", "account": ACCOUNTS[1], "amount": 1})))
    found = "\n".join(findings(*books))
    for expected in (
        "the bank holds 10001",
        f"{moved} was acknowledged and is lost",
        f"{moved} deposit: history says None",
        "was given another memo",
        f"{refunded} refund reached the bank",
    ):
        assert expected in found

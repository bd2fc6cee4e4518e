"""Filters and request fields, through the command line and the Python client."""

import json
from contextlib import closing

import pytest

from tekhen import Client
from tekhen.http_client import Refused
from tests.cli.harness import Account
from tests.harness.app import App
from tests.harness.server import TOKEN

APP = App()
CHARGE, CHARGE_BACK, REFUND, REFUND_ALL = (
    APP.activity(f"shop:app/wf.{name}", "export default () => 'done'")
    for name in ("charge", "charge-back", "refund", "refund-all")
)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    home = tmp_path_factory.mktemp("shop")
    with closing(Account(home)) as account:
        account.env["OBELISK_API_TOKEN"] = TOKEN
        with Client(account.serve("-d", APP.write(home / "app")).url, TOKEN) as account.client:
            for ffqn in (CHARGE, CHARGE_BACK, REFUND_ALL):
                account.client.submit(ffqn, paused=True)
            yield account


@pytest.mark.parametrize(
    ("name", "found"), [(CHARGE, {CHARGE}), (REFUND, set()), ("shop:app/wf.ch", {CHARGE, CHARGE_BACK})]
)
def test_a_whole_name_matches_only_itself(shop, name, found):
    assert {each["ffqn"] for each in shop.json("execution", "list", "--ffqn", name)} == found
    records = shop.run("stream", "tail", "--ffqn", name, "--json").stdout
    assert {ffqn for ffqn in (CHARGE, CHARGE_BACK, REFUND_ALL) if f'"{ffqn}"' in records} == found


def test_ffqn_prefix_stays_a_prefix(shop):
    assert {each["ffqn"] for each in shop.client.executions(ffqn_prefix=CHARGE)} == {CHARGE, CHARGE_BACK}


def test_a_key_in_the_body_starts_one_execution(shop):
    body = json.dumps({"ffqn": CHARGE, "params": [], "idempotency_key": "order 17", "metadata": {"a": "b"}})
    (run,) = {shop.client.request("POST", "/executions", body)["ok"] for _ in range(2)}
    assert shop.client.submit(CHARGE, idempotency_key="order 17") == run
    assert next(shop.client.events(run))["event"]["created"]["metadata"] == {"a": "b"}


def test_a_misspelt_name_is_refused(shop):
    with pytest.raises(Refused, match=r"unknown query parameter `functon`; .* function,"):
        list(shop.client.executions(functon=CHARGE))
    switch = f"/deployments/{shop.client.get('/deployment-id')}/switch"
    with pytest.raises(Refused, match="unknown body field `aply`"):
        shop.client.request("PUT", switch, '{"aply": true}')

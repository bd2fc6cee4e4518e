"""Runs the commands of recovering.md, against a provider that is down at first."""

from collections import Counter

import pytest

from tekhen.client import Client, Failed, Thrown
from tests.cli.harness import shell_blocks
from tests.harness import manual
from tests.harness.app import App
from tests.harness.mock_http import MockHttp
from tests.harness.server import TOKEN
from tests.harness.waiting import eventually

PLACE, SAGA = "shop:orders/order.place", "shop:orders/order.place-or-release"
RENEW, SPIN, NOTIFY = "shop:orders/subscription.renew", "shop:orders/order.spin", "shop:orders/bank.notify"
NAME = {"name": "string"}


def write_app(folder, url, bug=""):
    app = App()
    code = """export default async (name) => {
        if (!(await fetch(`%s/%s/${name}`)).ok) throw "down";
        return name;
    }"""
    keys = {"allowed_host": [{"pattern": url, "methods": "*"}], "retry_exp_backoff": {"hours": 1}}
    for ffqn in ("shop:orders/stock.reserve", "shop:orders/stock.release", "shop:orders/bank.charge", NOTIFY):
        source = code % (url, ffqn.partition(".")[2])
        app.activity(ffqn, source, NAME, max_retries=int(ffqn == NOTIFY), **keys)
    flow = """
        import { reserve, release } from "shop:orders/stock";
        import { charge } from "shop:orders/bank";
        export default function (name) { reserve(name); %s }
    """
    app.workflow(PLACE, flow % f"{bug} return charge(name);", NAME)
    app.workflow(RENEW, flow % f"{bug} return charge(name);", NAME, on_failure="pause")
    app.workflow(SAGA, flow % "try { return charge(name); } catch (e) { release(name); throw e; }", NAME)
    app.workflow(SPIN, "export default () => { for (;;) obelisk.sleep({ seconds: 1 }); }")
    return app.write(folder)


def failed(client, ffqn, name):
    run = client.submit(ffqn, [name])
    with pytest.raises((Thrown, Failed)):
        client.result(run)
    return run


def newest_result(client, run):
    return client.result(client.status(run)["retried_as"])


@pytest.mark.slow
def test_the_pages_commands_recover_every_run(account):
    blocks = iter(shell_blocks(manual.page("recovering.md")))
    down, served = {"charge", "notify"}, Counter()

    def respond(seen):
        is_down = seen.target.split("/")[1] in down
        served[seen.target] += not is_down
        return 503 if is_down else 200, {}, b""

    def follow_the_page(**variables):
        return account.shell(next(blocks), env=variables).stdout

    with MockHttp(respond) as provider:
        account.env["OBELISK_API_TOKEN"] = TOKEN
        client = Client(account.serve("-d", write_app(account.home, provider.url)).url, TOKEN)
        orders = [failed(client, PLACE, name) for name in "abc"]
        released, activity = failed(client, SAGA, "saga"), client.submit(NOTIFY, ["mail"])
        eventually(lambda: client.status(activity)["pending_state"].get("last_lock"), "the back-off")
        follow_the_page()
        waiting = client.submit(PLACE, ["d"])
        eventually(lambda: served["/reserve/d"], "the reservation")
        down.clear()
        follow_the_page(activity=activity)
        assert (client.result(waiting), client.result(activity)) == ("d", "mail")

        output = follow_the_page(order=orders[0])
        assert (
            "Would keep 1 step:\n  version 3: call shop:orders/stock.reserve\nWould run 1 step again"
            in output
        )
        assert "2 done and 0 refused" in follow_the_page()
        assert [newest_result(client, run) for run in orders] == [*"abc"]
        tree = account.run("execution", "tree", client.status(orders[0])["retried_as"]).stdout
        assert f"a retry of {orders[0]}" in tree and tree.count("ok, kept") == 1

        assert "stock.release (version" in account.run("execution", "retry", released, code=1).stderr
        assert 'OK: "saga"' in follow_the_page(released=released)

        account.run("deployment", "apply", write_app(account.home, provider.url, "name.no.such;"))
        broken, renewal = failed(client, PLACE, "e"), client.submit(RENEW, ["f"])
        eventually(lambda: client.status(renewal)["pending_state"]["status"] == "paused", "the pause")
        write_app(account.home, provider.url)
        follow_the_page()
        follow_the_page()
        assert (newest_result(client, broken), client.result(renewal)) == ("e", "f")

        follow_the_page(runaway=(runaway := client.submit(SPIN)))
        with pytest.raises(Failed, match="cancelled"):
            client.result(runaway)
        client.close()
    assert next(blocks, None) is None
    assert {path: count for path, count in served.items() if count != 1} == {"/reserve/saga": 2}

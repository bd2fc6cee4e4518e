import json
import subprocess
from urllib.parse import quote

from playwright.sync_api import expect

from tests.harness.engine import Engine
from tests.harness.server import TOKEN, Server
from tests.harness.tools import need_tool
from tests.harness.waiting import eventually
from tests.ui.conftest import shop, sign_in

ORDER = "shop:orders/flow.order-cancellable"
U64_MAX = 2**64 - 1


def visit(page, address):
    page.goto(f"{page.url.partition('#')[0]}#/{address}")


def row(page, text):
    return page.get_by_role("treeitem").filter(has_text=text).first


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_signing_in_by_link_or_token_and_out(stranger, server, shoot):
    page, requested = stranger, []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{server.url}/ui#/cluster")
    page.get_by_label("API token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("does not accept")).to_be_visible()
    shoot("sign-in")
    page.get_by_label("API token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("In charge")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("API token")).to_be_visible()
    sign_in(page, server)
    assert "token" not in page.url
    assert all(url.startswith(f"{server.url}/") for url in requested)


def test_an_order_from_the_form_through_retries_and_its_stub_to_the_result(page, bank, shoot):
    bank.refusals = 10**6
    visit(page, f"submit?function={ORDER}")
    page.get_by_label("item").fill("teapot")
    page.get_by_label("amount").fill(str(U64_MAX + 1))
    button(page, "Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("amount")
    shoot("submit")
    page.get_by_label("amount").fill(str(U64_MAX))
    button(page, "Submit").click()

    sentence, details = page.get_by_role("status"), page.locator(".details")
    expect(sentence).to_contain_text("steps.charge to retry")
    expect(sentence).to_contain_text("the bank said 503")
    expect(details).to_contain_text(f'["teapot",{U64_MAX}]')
    bank.refusals = 0
    expect(sentence).to_contain_text("someone to answer desk.approve, or for a delay that ends")
    expect(page.locator(".feed")).to_contain_text("reserved teapot")
    row(page, "steps.charge").click()
    expect(row(page, "steps.charge").locator(".back-off").first).to_be_attached()
    expect(page.locator("mark")).to_have_text("10  charge(amount);")
    page.get_by_role("tab", name="HTTP").click()
    expect(details.locator("tbody tr").first).to_contain_text("/charge503")
    page.set_viewport_size({"width": 1280, "height": 860})
    shoot("timeline")

    address = page.url
    page.get_by_role("link", name="Pending stubs").click()
    card = page.locator("section").filter(has_text="teapot")
    card.get_by_label("approved").check()
    card.get_by_label("limit").fill(str(U64_MAX))
    shoot("stubs")
    card.get_by_role("button").click()
    expect(card).to_have_count(0)

    page.goto(address)
    expect(sentence).to_contain_text("Finished after")
    expect(page.locator("mark")).to_contain_text("charge(amount)")
    page.get_by_role("tree").press("Home")
    expect(details).to_contain_text(f"teapot: true up to {U64_MAX}")
    page.get_by_role("tab", name="History").click()
    expect(details).to_contain_text("join_set_create")
    page.emulate_media(color_scheme="dark")
    shoot("finished-dark")
    button(page, "Replay").click()
    expect(details.locator("pre").first).to_contain_text("finished")


def test_pausing_and_cancelling_which_asks_first(page, engine, shoot):
    order_id = engine.submit(ORDER, "kettle", 5)
    visit(page, f"executions/{order_id}")
    expect(page.get_by_role("status")).to_contain_text("someone to answer")
    button(page, "Pause").click()
    expect(page.get_by_role("status")).to_contain_text("someone to unpause")
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Cancel").click()
    button(page, "Unpause").click()
    expect(page.get_by_role("status")).to_contain_text("someone to answer")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("Cancelled after")
    expect(page.get_by_role("tabpanel")).to_contain_text("cancelled")
    shoot("cancelled")
    assert engine.result(order_id)["execution_failure"]["kind"] == "cancelled"


def test_a_time_beyond_the_safe_integers_shows(page, engine):
    when = {"at": {"seconds": 253_400_000_000, "nanoseconds": 0}}
    far_id = engine.submit("shop:orders-obelisk-schedule/steps.charge-schedule", when, 1)
    visit(page, f"executions/{far_id}")
    expect(page.get_by_role("status")).to_contain_text("9999")


def test_a_form_builds_every_kind_of_value(page, engine, shoot):
    visit(page, "submit?function=shop:orders/flow.echo")
    button(page, "Add to tags").click()
    page.get_by_label("tags item").fill("a\nb")
    page.get_by_label("pair 1").fill(str(-(2**63)))
    page.get_by_label("pair 2").fill("0.5")
    page.get_by_label("size").select_option("extra_large")
    page.get_by_label("sugar").check()
    page.get_by_label("plan").select_option("in_days")
    page.get_by_label("plan in_days").fill("3")
    shoot("form")
    button(page, "Submit").click()
    expect(page.get_by_role("tabpanel")).to_contain_text(str(-(2**63)))
    assert engine.result(page.url.rpartition("/")[2])["ok"] == {
        "tags": ["a\nb"],
        "pair": [-(2**63), 0.5],
        "note": None,
        "size": "extra_large",
        "extras": ["sugar"],
        "plan": {"in_days": 3},
    }


def test_markup_and_escapes_stay_text(page, engine):
    nasty = '<img src=x onerror="window.hit=1">\x1b[2J\u202e'
    shown = '<img src=x onerror="window.hit=1">\\u001b[2J\\u202e'
    visit(page, f"executions/{engine.submit(ORDER, nasty, 1)}")
    expect(page.locator(".feed")).to_contain_text(shown)
    expect(page.get_by_role("tabpanel")).to_contain_text("<img src=x")
    page.get_by_role("tab", name="Logs").click()
    expect(page.get_by_role("tabpanel")).to_contain_text(shown)
    assert page.locator("main img").count() == 0
    visit(page, f"executions/{quote(nasty, safe='')}")
    expect(page.get_by_role("heading", level=1)).to_have_text(shown)
    assert page.evaluate("window.hit") is None


def test_another_site_cannot_act_through_a_signed_in_browser(page, server, engine, bank):
    order_id = engine.submit(ORDER, "urn", 1, paused=True)
    page.goto(bank.url)
    outcomes = page.evaluate(
        """async ([url, id, body]) => [
          await fetch(`${url}/v1/executions/${id}/unpause`, { method: "PUT", credentials: "include" })
            .then(() => "sent", () => "blocked"),
          await fetch(`${url}/v1/executions`, {
            method: "POST", credentials: "include", mode: "no-cors", body,
          })
            .then(() => "sent"),
        ]""",
        [server.url, order_id, json.dumps({"ffqn": ORDER, "params": ["forged", 1]})],
    )
    assert outcomes == ["blocked", "sent"]
    assert engine.state(order_id) == "paused"
    assert engine.get("/v1/executions", length=1)[0]["execution_id"] == order_id
    assert page.context.cookies() == []
    assert "frame-ancestors 'none'" in engine.request("GET", "/ui").headers["Content-Security-Policy"]
    for path in ("counts", "functions", "stubs", "timeline", "source"):
        assert engine.request("GET", f"/ui/api/{path}", headers={"Authorization": None}).status == 401


def test_the_list_filters_counts_and_pages(page, engine, shoot):
    reserve = "shop:orders/steps.reserve"
    ids = [engine.submit(reserve, f"cup {number}", paused=True) for number in range(55)]
    page.get_by_label("Function").fill(reserve)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="55 Paused").click()
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    shoot("list")
    page.get_by_role("link", name="Older").click()
    page.reload()
    expect(rows).to_have_count(5)
    engine.unpause(ids[0])
    expect(page.get_by_role("link", name="54 Paused")).to_be_visible()
    visit(page, f"executions?id={ids[7]}")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(ids[7])
    times = [engine.status(ids[index])["created_at"] for index in (10, 20)]
    visit(page, f"executions?from={times[0]}&to={times[1]}")
    expect(rows.first).to_contain_text(ids[19])
    expect(rows.last).to_contain_text(ids[10])


def test_twenty_thousand_children_need_only_the_rows_in_view(page, engine, shoot):
    fan_id = engine.submit("shop:orders/flow.fan-cancellable", 20_000)
    last_id = f"{fan_id}.n:all_20000"
    eventually(lambda: engine.state(last_id), "the last child")
    visit(page, f"executions/{fan_id}")
    expect(row(page, "all")).to_be_visible()
    expect(page.get_by_text("0 of 20,000 done")).to_be_visible()
    page.get_by_role("tree").press("End")
    expect(page.locator(".details")).to_contain_text(last_id)
    expect(page.locator("mark")).to_contain_text("reportSubmit(all)")
    assert page.get_by_role("treeitem").count() < 60
    shoot("crowded")


def test_deployments_show_functions_and_source(page, shoot):
    page.get_by_role("link", name="Deployments").click()
    page.get_by_role("link", name="Dep_").click()
    expect(page.locator("table")).to_contain_text("(item: string, amount: u64)")
    page.get_by_label("File").select_option("flow.order-cancellable.js")
    expect(page.locator(".code")).to_contain_text("approval.joinNext()")
    shoot("deployment")


def test_an_empty_server_and_then_none(stranger, tmp_path, shoot):
    page = stranger
    with Server(tmp_path).start() as server:
        sign_in(page, server)
        for name, text in {
            "executions": "Nothing has been submitted",
            "stubs": "No stub waits",
            "deployments": "No deployment is stored",
            "submit": "nothing to submit",
            f"executions/E_{'0' * 26}": "execution not found",
            "cluster": "no dead letters",
        }.items():
            visit(page, name)
            expect(page.get_by_text(text)).to_be_visible()
            shoot(f"empty-{name[:11].replace('/', '-')}")
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
    shoot("gone")


def test_on_kafka(stranger, tmp_path, bank, broker, app_name, shoot):
    page, manifest = stranger, shop(bank.url).write(tmp_path / "app")
    env = {"OBELISK_APP_NAME": app_name, "OBELISK__KAFKA__PARTITIONS": "2", "TEKHEN_CLUSTER_SECRET": "s" * 32}
    with Server(tmp_path, "--kafka", broker.address, "-d", manifest, env=env).start() as server:
        sign_in(page, server)
        visit(page, f"executions/{Engine(server.url).submit(ORDER, 'jug', 1)}")
        expect(page.get_by_role("status")).to_contain_text("someone to answer")
        producer = [need_tool("kcat"), "-P", "-b", broker.address, "-t", f"{app_name}.submissions"]
        subprocess.run(producer, input=b"not json", check=True)
        visit(page, "cluster")
        expect(page.get_by_text("In charge")).to_have_count(2)
        expect(page.get_by_role("cell", name="not json", exact=True)).to_be_visible()
        shoot("cluster")

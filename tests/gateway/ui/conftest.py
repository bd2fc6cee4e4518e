import os
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.app import App
from tests.harness.engine import Engine
from tests.harness.server import TOKEN, Server
from tests.harness.tools import need_tool
from tests.harness.waiting import PATIENCE_S

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    # One name stands for a site that has pointed itself at this machine. No other is looked up.
    "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
ORDER, FAN = "shop:orders/flow.order-cancellable", "shop:orders/flow.fan-cancellable"
COUNT_DOWN = "shop:orders/flow.count-down"
ORDER_CODE = """
    import { charge, reserve } from "shop:orders/steps";
    import { approveSubmit, reportSubmit } from "shop:orders-obelisk-ext/desk";
    import { reportStub } from "shop:orders-obelisk-stub/desk";

    export default function order(item, amount) {
      const progress = obelisk.createJoinSet({ name: "progress" });
      console.info("ordering", item);
      reserve(item);
      reportStub(reportSubmit(progress), { ok: `reserved ${item}` });
      charge(amount);
      const approval = obelisk.createJoinSet({ name: "approval" });
      approveSubmit(approval, item);
      approval.submitDelay({ hours: 24 });
      const { approved, limit } = approval.joinNext();
      return `${item}: ${approved} up to ${limit}`;
    }
"""
FAN_CODE = """
    import { reportSubmit } from "shop:orders-obelisk-ext/desk";

    export default function fan(count) {
      const all = obelisk.createJoinSet({ name: "all" });
      for (let i = 0; i < count; i++) reportSubmit(all);
      for (let i = 0; i < count; i++) all.joinNext();
    }
"""
KINDS = (
    "record { tags: list<string>, pair: tuple<s64, f64>, note: option<string>, "
    "size: enum { small, extra-large }, extras: flags { milk, sugar }, plan: variant { now, in-days(u8) } }"
)


def shop(bank_url):
    app = App()
    app.workflow(ORDER, ORDER_CODE, {"item": "string", "amount": "u64"})
    app.workflow(FAN, FAN_CODE, {"count": "u32"}, "result")
    code = "import { continueAsNew } from 'tekhen:workflow'; export default (n) => n && continueAsNew(n - 1)"
    app.workflow(COUNT_DOWN, code, {"n": "u32"}, "result")
    app.workflow("shop:orders/flow.echo", "export default (all) => all", {"all": KINDS}, f"result<{KINDS}>")
    app.activity(
        "shop:orders/steps.reserve",
        "export default (item) => new Promise((done) => setTimeout(() => done(item), 400))",
        {"item": "string"},
    )
    app.activity(
        "shop:orders/steps.charge",
        f"""
        export default async function charge() {{
          const response = await fetch("{bank_url}/charge");
          if (!response.ok) throw `the bank said ${{response.status}}`;
          return "paid";
        }}
        """,
        {"amount": "u64"},
        allowed_host=[{"pattern": bank_url, "methods": ["GET"]}],
        max_retries=1000,
    )
    forever = "export default () => new Promise(() => setInterval(() => {}, 1000))"
    app.activity("shop:orders/steps.wait", forever, exec={"lock_expiry": {"seconds": 600}})
    app.activity(
        "shop:orders/steps.tell",
        """
        export default async function tell(url) {
          for await (const bytes of (await fetch(url)).body) console.log(new TextDecoder().decode(bytes));
        }
        """,
        {"url": "string"},
        "result",
        allowed_host=[{"pattern": "http://127.0.0.1:*", "methods": ["GET"]}],
        exec={"lock_expiry": {"seconds": 600}},
    )
    app.stub("shop:orders/desk.report")
    app.stub(
        "shop:orders/desk.approve",
        {"item": "string"},
        "result<record { approved: bool, limit: u64 }, string>",
    )
    page = "export default () => new Response('<p>hi', { headers: { 'content-type': 'text/html' } })"
    app.table("webhook_endpoint_js", name="page", routes=["/page"], content=page)
    return app


@pytest.fixture(scope="module")
def browser():
    chromium = need_tool("chromium-headless-shell")  # The whole browser also draws its own toolbars.
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def bank():
    """Refuses as many requests as `refusals` says."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503 if mock.refusals else 200)
            mock.refusals = max(mock.refusals - 1, 0)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.refusals, mock.url = 0, f"http://127.0.0.1:{mock.server_port}"
        Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, bank):
    folder = tmp_path_factory.mktemp("ui")
    with Server(folder, "-d", shop(bank.url).write(folder / "app"), on_terminal=True) as running:
        yield running.start()


@pytest.fixture
def engine(server):
    return Engine(server.url)


@pytest.fixture
def signed_out_page(browser):
    """A page that is not signed in. It must raise no script error."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 880}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Error:" in line.text and errors.append(line.text))
        yield page
    assert errors == []


def open_page(page, address):
    page.goto(f"{page.url.partition('#')[0]}#/{address}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def printed_link(output):
    return re.search(r"Web UI: (\S+)", output)[1]


def sign_in(page, server):
    page.goto(f"{server.url}/ui#/executions")
    page.get_by_label("API token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".counts")).to_contain_text("All")


@pytest.fixture
def page(signed_out_page, server):
    sign_in(signed_out_page, server)
    return signed_out_page


@pytest.fixture
def shoot(signed_out_page):
    """Saves a light and a dark screenshot if `TEKHEN_TEST_SCREENSHOTS` names a folder."""

    def save(name):
        if folder := os.environ.get("TEKHEN_TEST_SCREENSHOTS"):
            for scheme, suffix in (("dark", "-dark"), ("light", "")):
                signed_out_page.emulate_media(color_scheme=scheme)
                signed_out_page.screenshot(path=f"{folder}/{name}{suffix}.png")

    return save

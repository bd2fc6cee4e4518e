from playwright.sync_api import expect

from tests.gateway.ui.conftest import FAN, open_page
from tests.harness.engine import path_of


def test_a_retry_its_origin_and_a_kept_child_link_to_each_other(page, engine):
    old = engine.submit(FAN, 2)
    engine.answer(f"{old}.n:all_1", ok="done")
    engine.request("PUT", path_of(old, "terminate"))
    engine.result(old)
    new = engine.request("POST", path_of(old, "retry")).json["ok"]

    open_page(page, f"executions/{old}")
    page.get_by_role("link", name=f"Retried as {new}").click()
    expect(page.get_by_role("link", name=f"Retry of {old}")).to_be_visible()
    open_page(page, f"executions/{new}.n:all_1")
    expect(page.get_by_role("link", name=f"Kept from {old}.n:all_1")).to_be_visible()

"""A click does what it was aimed at, once, whatever changes meanwhile."""

import re

import pytest
from playwright.sync_api import expect

from tests.gateway.ui.conftest import button, open_page
from tests.harness.app import App
from tests.harness.server import Server
from tests.harness.waiting import eventually

APP = App()
CHARGE, CHARGE_BACK = (
    APP.activity(f"shop:app/wf.{name}", "export default () => 'done'") for name in ("charge", "charge-back")
)
COUNT = APP.activity("shop:app/wf.count", "export default () => 'done'", {"tags": "list<string>"})
ASK, ASK_AGAIN = (APP.stub(f"shop:app/desk.{name}") for name in ("ask", "ask-again"))
ASKING = APP.workflow(
    "shop:app/wf.asking-cancellable",
    """
    export default function (stubs) {
      const all = obelisk.createJoinSet({ name: "all" });
      for (const stub of stubs) all.submit(stub, []);
      for (const _ of stubs) {
        try {
          if (all.joinNext() === "more") all.submit(stubs[0], []);
        } catch {}
      }
    }
    """,
    {"stubs": "list<string>"},
    "result",
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    with Server(folder, "-d", APP.write(folder / "app")) as running:
        yield running.start()


@pytest.fixture
def asking(engine):
    """Starts a workflow with these stubs, and returns its id and theirs. None is left for the next test."""
    started = []

    def start(*stubs):
        started.append(run := engine.wait_for(engine.submit(ASKING, stubs), "blocked_by_join_set"))
        return run, [f"{run}.n:all_{number + 1}" for number in range(len(stubs))]

    yield start
    for run in started:
        engine.cancel(run)
        engine.result(run)


def point_at(target):
    target.hover()
    return target.bounding_box()


def click_here(page, count=1):
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def cards_of(page, count):
    open_page(page, "stubs")
    expect(cards := page.locator("section")).to_have_count(count)
    return cards


def test_a_double_click_answers_one_stub_and_its_card_stays(page, engine, asking):
    _, stubs = asking(ASK, ASK)
    cards = cards_of(page, 2)
    boxes = [card.bounding_box() for card in cards.all()]
    cards.first.get_by_label("answer ok").fill("yes")
    point_at(button(cards.first, "Send answer"))
    click_here(page)
    expect(page.get_by_text("1 unanswered")).to_be_visible()
    click_here(page, 2)
    click_here(page)
    expect(cards.first).to_contain_text('Your answer was accepted.{"ok":"yes"}')
    assert [card.bounding_box() for card in cards.all()] == boxes
    button(page, "Clear answered").click()
    expect(cards).to_contain_text([stubs[1]])
    expect(cards).to_have_count(1)
    assert engine.state(stubs[1]) == "pending_at"


def test_a_card_that_someone_else_answers_or_cancels_moves_no_other(page, engine, asking, shoot):
    _, stubs = asking(ASK, ASK, ASK, ASK)
    cards = cards_of(page, 4)
    cards.nth(2).get_by_label("answer ok").fill("mine")
    box = point_at(button(cards.nth(2), "Send answer"))
    engine.answer(stubs[0], ok="theirs " * 200)
    engine.cancel(stubs[1])
    expect(page.get_by_text("2 unanswered")).to_be_visible()
    expect(cards.nth(0)).to_contain_text('Someone else answered.{"ok":"theirs')
    expect(cards.nth(1)).to_contain_text("It was cancelled.")
    assert button(cards.nth(2), "Send answer").bounding_box() == box
    click_here(page)
    expect(cards.nth(2)).to_contain_text("Your answer was accepted.")
    shoot("stubs-answered")
    assert (engine.result(stubs[2]), engine.state(stubs[3])) == ({"ok": "mine"}, "pending_at")


@pytest.mark.parametrize(
    ("first", "words"),
    [("no", "Another answer came first. Yours was not used."), ("yes", "The same answer as yours had")],
)
def test_a_card_says_that_another_answer_won(page, engine, asking, first, words):
    _, (stub,) = asking(ASK)
    card = cards_of(page, 1)

    def overtake(route):
        engine.answer(stub, ok=first)
        route.continue_()

    page.route("**/stub", overtake, times=1)
    card.get_by_label("answer ok").fill("yes")
    button(card, "Send answer").click()
    expect(card).to_contain_text(words)
    expect(card.locator("pre")).to_have_text(f'{{"ok":"{first}"}}')


def test_an_answer_whose_reply_was_lost_is_not_called_someone_elses(page, asking, shoot):
    run, (stub, _) = asking(ASK, ASK)
    open_page(page, f"executions/{run}?step={stub}")
    page.route("**/stub", lambda route: route.fetch() and route.abort(), times=1)
    button(page, "Send answer").click()
    expect(page.locator(".verdict")).to_contain_text("The same answer as yours had already arrived.")
    shoot("step-answered")


def test_pause_never_turns_into_unpause(page, engine, asking, shoot):
    run, _ = asking(ASK)
    open_page(page, f"executions/{run}")
    expect(page.get_by_role("status")).to_contain_text("someone to answer")
    point_at(button(page, "Pause"))
    click_here(page)
    expect(page.locator(".details .badge")).to_have_text("Paused")
    click_here(page, 2)
    click_here(page)
    shoot("paused")
    button(page, "Replay").click()
    expect(page.get_by_role("heading", name="Replay")).to_be_visible()
    assert engine.state(run) == "paused"
    assert "unpaused" not in engine.event_names(run)


def test_new_steps_do_not_move_the_button_under_the_pointer(page, engine, asking):
    run, stubs = asking(ASK, ASK)
    open_page(page, f"executions/{run}")
    expect(rows := page.get_by_role("treeitem")).to_have_count(4)
    box = point_at(button(page, "Pause"))
    engine.answer(stubs[0], ok="more")
    expect(page.locator("#held")).to_be_visible()
    assert button(page, "Pause").bounding_box() == box
    click_here(page)
    expect(rows).to_have_count(5)
    engine.wait_for(run, "paused")


def test_the_timeline_keeps_the_row_under_the_pointer_and_folds_once(page, engine, asking):
    run, stubs = asking(ASK, ASK, ASK)
    open_page(page, f"executions/{run}")
    page.get_by_label("Steps shown").select_option("Unfinished")
    expect(rows := page.get_by_role("treeitem")).to_have_count(5)
    point_at(rows.nth(3))
    engine.answer(stubs[0], ok="")
    expect(page.locator("#held")).to_be_visible()
    click_here(page)
    expect(page.locator(".details .heading")).to_contain_text(stubs[1])
    expect(rows).to_have_count(4)
    rows.nth(1).dblclick()
    expect(rows).to_have_count(2)


def test_the_list_waits_for_the_pointer_only_if_its_row_would_move(page, engine, shoot):
    first = engine.submit(COUNT, [], paused=True)
    open_page(page, f"executions?function={COUNT}")
    row = page.locator("tbody tr").first
    expect(row).to_contain_text(first)
    point_at(row.get_by_role("link"))
    engine.unpause(first)
    expect(row).to_contain_text("Ok")
    second = engine.submit(COUNT, [])
    expect(page.locator("#held")).to_be_visible()
    expect(row).to_contain_text(first)
    shoot("list-held")
    page.mouse.move(0, 0)
    expect(row).to_contain_text(second)
    expect(page.locator("#held")).to_be_hidden()


def test_a_refresh_between_press_and_release_loses_no_click(page, engine):
    run = engine.submit(COUNT, [], paused=True)
    open_page(page, f"executions?id={run}")
    expect(page.locator("tbody tr")).to_have_count(1)
    point_at(page.get_by_role("link", name=run))
    page.mouse.down()
    engine.unpause(run)
    expect(page.get_by_role("link", name="0 Paused")).to_be_visible()
    page.mouse.up()
    expect(page).to_have_url(re.compile(f"executions/{run}"))


def test_a_double_click_adds_or_removes_one_item(page):
    open_page(page, f"submit?function={COUNT}")
    for tag in "abc":
        button(page, "Add to tags").dblclick()
        page.get_by_label("tags item").last.fill(tag)
    button(page, "Remove").first.dblclick()
    assert [item.input_value() for item in page.get_by_label("tags item").all()] == ["b", "c"]


def test_a_submission_keeps_its_id_for_as_long_as_its_content(page, engine):
    sent = []

    def lose_reply(route):
        sent.append((route.request.url.rpartition("/")[2], route.fetch().status))
        route.abort()

    open_page(page, f"submit?function={COUNT}")
    page.route("**/v1/executions/E_*", lose_reply)
    for number, edit in enumerate((None, None, "Add to tags", "Remove"), 1):
        if edit:
            button(page, edit).click()
        button(page, "Submit").click()
        eventually(lambda: page.title() and len(sent) == number)  # noqa: B023
    assert [status for _, status in sent] == [201, 200, 201, 200]
    assert engine.events(sent[2][0])[0]["event"]["created"]["params"] == [[""]]


def test_a_whole_name_matches_only_itself(page, engine, asking):
    for ffqn in (CHARGE, CHARGE_BACK):
        engine.submit(ffqn, paused=True)
    asking(ASK, ASK_AGAIN)
    for text, count in ((CHARGE[:-1], 2), (CHARGE, 1)):
        page.get_by_label("Function").fill(text)
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile(f"{text.rpartition('/')[2]}$"))
        expect(page.get_by_role("link", name=f"{count} All")).to_be_visible()
        expect(page.locator("tbody tr")).to_have_count(count)
    for text, count in ((ASK[:-1], 2), (ASK, 1)):
        open_page(page, f"stubs?function={text}")
        expect(page.get_by_text(f"{count} unanswered")).to_be_visible()
        expect(page.locator("section")).to_have_count(count)


def test_a_whole_id_matches_no_longer_one(page, engine):
    run = engine.wait_for(engine.submit(ASKING, [ASK] * 10), "blocked_by_join_set")
    for text, count in ((f"{run}.n:all_", 10), (f"{run}.n:all_1", 1), (run, 11)):
        page.get_by_label("Id, or its start").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(count)

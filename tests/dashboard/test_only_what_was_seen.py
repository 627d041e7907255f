"""In a real browser: a click acts only on what its user has seen, and a tab only for the user it was drawn for."""

import re

import pytest

from tests.agents.acp.scripts import said, until_asked
from tests.agents.acp.test_approvals import asking
from tests.cluster import SH, until_task
from tests.dashboard.browser import ask, click, go, link_for
from tests.http.web import with_http

expect = pytest.importorskip("playwright.async_api").expect
pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

# Clicks in the very moment in which a redraw has put another request's Approve at a point.
CLICK_AT_ONCE = """([x, y, task]) => {
  window.clicked = new Promise((resolve) => new MutationObserver((_, observer) => {
    const button = document.elementFromPoint(x, y);
    if (button.form?.elements.id.value !== task) return;
    observer.disconnect();
    button.click();
    resolve(button.textContent);
  }).observe(document.body, { subtree: true, childList: true }));
}"""


@pytest.fixture(scope="module")
def node(shared_cluster):
    workers = {"asks": asking(concurrency=4), "sh": SH | {"persistent": False, "concurrency": 4}}
    return shared_cluster.node(**with_http(workers=workers))


@pytest.fixture
async def covey(node, page):
    async with node.client() as client:
        await page.goto(await link_for(client))
        yield client


async def two_requests(covey, page):
    """The tasks in the order of the page, and the middle of the first one's Approve, which is ready."""
    for _ in range(2):
        await until_asked(covey, (await covey.send("asks", "Clean up.")).task_id)
    buttons = page.get_by_role("button", name="Approve")
    await expect(buttons).to_have_count(2)
    await expect(buttons.first).to_be_enabled()
    box = await buttons.first.bounding_box()
    tasks = await buttons.evaluate_all("all => all.map((button) => button.form.elements.id.value)")
    return *tasks, (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


async def is_still_to_be_denied(covey, page, task_id):
    assert (await covey.get(task_id)).attention
    await page.get_by_role("button", name="Deny").click()
    return said(await covey.wait(task_id)) == "reject_once"


async def test_a_double_click_approves_one_request_however_slow_it_is(covey, page):
    first, second, point = await two_requests(covey, page)
    await page.mouse.click(*point)
    await expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    await expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    assert said(await covey.wait(first)) == "allow_once"
    assert await is_still_to_be_denied(covey, page, second)


async def test_a_request_that_slides_under_the_pointer_takes_no_click(covey, page):
    first, second, point = await two_requests(covey, page)
    await page.evaluate(CLICK_AT_ONCE, [*point, second])
    await covey.cancel(first)
    assert await page.evaluate("window.clicked") == "Approve"
    assert await is_still_to_be_denied(covey, page, second)


async def test_a_button_that_changes_its_meaning_does_not_keep_the_focus(covey, page):
    task_id = (await covey.send("sh", "sleep 600")).task_id
    await go(page, f"task?id={task_id}")
    await page.get_by_role("button", name="Cancel").focus()
    await covey.cancel(task_id)
    await expect(page.get_by_role("button", name="Retry")).to_be_enabled()
    await page.keyboard.press("Enter")
    assert await page.get_by_role("dialog").count() == 0


async def test_a_key_that_is_kept_down_does_not_confirm_the_dialog_that_it_opened(covey, page):
    item = await covey.items.add("Review the parser")
    await go(page, "checklist")
    claim = page.get_by_role("button", name="Claim")
    await expect(claim).to_be_enabled()
    await claim.focus()
    await page.keyboard.down("Enter")
    await expect(page.get_by_role("dialog").get_by_role("button", name="Claim")).to_be_enabled()
    await page.keyboard.down("Enter")
    await page.keyboard.up("Enter")
    await page.get_by_label("Owner", exact=True).fill("sh@a")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("button", name="Transfer")).to_be_visible()
    assert (await covey.items.get(item.id)).owner == "sh@a"


async def test_an_open_dialog_is_about_the_attempt_that_it_was_opened_for(covey, page):
    task_id = (await covey.send("sh", "sleep 600")).task_id
    await go(page, f"task?id={task_id}")
    await click(page, "Cancel")
    await covey.cancel(task_id)
    await covey.wait(task_id)
    await expect(page.locator("#state")).to_contain_text("cancelled")
    await covey.retry(task_id)
    await until_task(covey, task_id, "running")
    await expect(page.locator("#state")).to_contain_text("running")
    await click(page.get_by_role("dialog"), "Cancel the task")
    await expect(page.get_by_role("button", name="Cancel", exact=True)).to_have_count(1)
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert not (await covey.get(task_id)).cancel_requested
    await ask(page, "Cancel", "Cancel the task")
    assert (await covey.wait(task_id)).state == "cancelled"


@pytest.mark.parametrize("next_step", ["nothing", "send", "link"])
async def test_an_older_tab_acts_for_no_one_after_another_user_signs_in(node, covey, page, next_step):
    async with node.client(await covey.add_user(f"bob-{next_step}")) as bob:
        await bob.run("sh", "echo private")
        if next_step != "nothing":
            await page.route("**/ui/changes*", lambda route: None)
        await go(page, "send")
        await page.get_by_label("Worker").select_option("sh@a")
        await page.get_by_label("Prompt").fill("echo draft")
        if next_step == "nothing":
            await (await page.context.new_page()).goto(await link_for(bob))
        else:
            # The cookie changes, and neither a page nor the stream tells this tab.
            await page.context.request.get(await link_for(bob))
            await (click(page, "Send") if next_step == "send" else page.get_by_role("link", name="Tasks").click())
        await expect(page.get_by_role("heading", name="Someone else has signed in")).to_be_visible()
        assert not re.search("bob|private|<textarea", await page.content())
        assert "owner@a" not in await page.locator("body").inner_text()
        assert len((await bob.status()).recent) == 1
    if next_step != "link":
        await (await page.context.new_page()).goto(await link_for(covey))
        await click(page, "Send")
        await expect(page.locator("#output")).to_contain_text("draft")
        assert (await covey.status()).recent[0].title == "echo draft"


async def test_the_owner_pauses_and_evicts_from_the_overview_and_only_the_turns_that_it_showed(node, covey, page):
    async with node.client(await covey.add_user("carol")) as carol:
        seen = await until_task(carol, (await carol.send("sh", "sleep 600", task_id="private")).task_id, "running")
        await expect(page.locator("#occupants")).to_contain_text("carol")
        assert not re.search("private|sleep 600", await page.locator("#occupants").inner_html())
        await click(page, "Evict")
        await until_task(carol, (await carol.send("sh", "sleep 600", task_id="later")).task_id, "running")
        await click(page.get_by_role("dialog"), "Evict")
        assert (await carol.wait(seen.task_id)).reason_code == "evicted"
        worker = page.locator("[id='worker-sh@a']")
        await click(worker, "Pause")
        await expect(worker).to_contain_text("paused")
        await click(worker, "Resume")
        await expect(worker).not_to_contain_text("paused")
        assert (await carol.cancel("later")).state == "running"

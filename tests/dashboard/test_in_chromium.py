"""The dashboard in a real browser. With COVEY_SCREENSHOTS set to a folder, it keeps a picture of every page there."""

import os
import re
import signal
import zipfile
from pathlib import Path

import pytest

from tests.agents.acp.scripts import said, until_asked
from tests.agents.acp.test_approvals import asking
from tests.cluster import SH, python_worker, until_linked, until_task
from tests.dashboard.browser import ORDER, ask, click, go, link_for
from tests.http.web import with_http
from tests.worktrees.repos import Repo

playwright = pytest.importorskip("playwright.async_api")
expect = playwright.expect
pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

MANY = {"persistent": False, "concurrency": 8}
# Runs the lines of its prompt that begin with a dollar sign.
ACTOR = SH | {"command": ["sh", "-c", "sed -n 's/^[$] //p' | sh"]}
HASTY = {"node": {"shutdown_grace_s": 0}}
SCRIPT = "echo '<script>document.title=\"run\"</script><img src=x onerror=alert(1)>'"


@pytest.fixture(scope="module")
def mesh(shared_cluster):
    return shared_cluster.mesh(
        a=with_http(workers={"local": SH | MANY}), b={"workers": {"rook": SH | MANY, "asks": asking()}}
    )


@pytest.fixture
async def covey(mesh, page):
    async with mesh[0].client() as client:
        await page.goto(await link_for(client))
        yield client


async def test_a_task_sent_to_another_node_finishes_without_a_reload_and_its_script_tag_is_text(covey, page, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    await page.get_by_role("link", name="Send a task").click()
    await page.get_by_label("Worker").select_option("rook@b")
    await page.get_by_label("Prompt").fill(f"{SCRIPT}\ncat {gate}\n")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#output pre")).to_contain_text("<script>document.title")
    await expect(page.locator("#state")).to_contain_text("running")
    await page.evaluate("window.sameDocument = true")
    gate.write_text("the gate opened")

    await expect(page.locator("#state")).to_contain_text("completed")
    await expect(page.locator("#output pre")).to_contain_text("the gate opened")
    await expect(page.locator("#verification")).to_contain_text("unchecked")
    await expect(page.get_by_role("heading", level=1)).to_have_text(SCRIPT)
    assert await page.evaluate("window.sameDocument")
    assert await page.locator("main script, main img").count() == 0
    assert {*await page.locator("#timeline .label").all_inner_texts()} == {"a", "b"}


async def test_an_order_is_uploaded_run_downloaded_from_and_deleted(covey, page, tmp_path):
    (tmp_path / "Task.md").write_text("no order")
    with zipfile.ZipFile(tmp_path / "materials.zip", "w") as archive:
        archive.writestr("sites.txt", "north\nsouth\n")
    await page.keyboard.press("5")
    await click(page, "Add an order")
    dialog = page.get_by_role("dialog")
    await dialog.locator("[name=order]").set_input_files(tmp_path / "Task.md")
    await dialog.locator("[name=materials]").set_input_files(tmp_path / "materials.zip")
    await dialog.locator("[name=worker]").select_option("local@a")
    await dialog.get_by_label("Only run the commands").check()
    await click(dialog, "Add")
    await expect(dialog.get_by_role("alert")).to_contain_text("line 1")
    (tmp_path / "Sites.md").write_text(ORDER, encoding="utf-8-sig", newline="\r\n")
    await dialog.locator("[name=order]").set_input_files(tmp_path / "Sites.md")
    await click(dialog, "Add")
    await ask(page, "Start", "Start the run")

    await expect(page.locator("#state")).to_contain_text("done")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="outputs/count.txt").click()
    assert Path(await (await download.value).path()).read_text().strip() == "2"
    await go(page, "orders")
    await ask(page, "Delete", "Delete the order")
    await expect(page.get_by_text("No orders yet")).to_be_visible()
    await go(page, "audit")
    await expect(page.locator("tbody tr").first).to_contain_text("order.deleted")


async def test_a_request_for_permission_appears_by_itself_and_is_approved(covey, page):
    await covey.send("asks@b", "Clean up.", task_id="clean")
    await click(page.locator("#needs"), "Approve")
    assert said(await covey.wait("clean")) == "allow_once"
    await expect(page.locator("#needs")).to_contain_text("Nothing needs you")


async def test_a_live_update_leaves_an_open_form_and_its_focus_alone(covey, page):
    first = await covey.items.add("Review the parser")
    await go(page, "checklist")
    await click(page, "Claim")
    owner = page.get_by_role("dialog").get_by_label("Owner")
    await owner.fill("rook")
    await covey.items.add("Review the lexer")
    await expect(page.locator(".item")).to_have_count(2)
    await expect(owner).to_be_focused()
    await page.keyboard.type("@b\n")
    await expect(page.get_by_role("button", name="Transfer")).to_be_visible()
    assert (await covey.items.get(first.id)).owner == "rook@b"


async def test_filters_are_chips_and_more_rows_load_in_place(covey, page):
    for number in range(55):
        await covey.send("local@a", "true", task_id=f"held-{number}", after=["gate"] if number else [])
        if not number:
            await covey.send("rook@b", "sleep 600", task_id="gate")
    await go(page, "tasks?state=queued&worker=local@a")
    await expect(page.locator("tbody tr")).to_have_count(50)
    await page.get_by_role("link", name="Load more").click()
    await expect(page.locator("tbody tr")).to_have_count(54)
    await page.get_by_role("link", name="Remove the filter state").click()
    await expect(page.locator(".chip")).to_have_text([re.compile("worker local@a")])
    await go(page, "task?id=gate")
    await ask(page, "Cancel", "Cancel the task")
    await expect(page.locator("#state")).to_contain_text("cancelled")


async def fill_the_mesh(covey, nodes, tmp_path):
    """Something of every kind. Returns the pages to look at, by name."""
    profile = {"name": "unit", "command": ["grep -q 400 leap.py"]}
    repo = Repo(tmp_path / "almanac", {"leap.py": "def is_leap(year):\n    return year % 4 == 0\n"})
    await covey.send("heron@rack", "Rebuild the search index\n$ sleep 600", task_id="reindex")
    await until_task(covey, "reindex", "running")
    await nodes[2].restart()
    await covey.wait("reindex")
    await covey.configure({"task_acceptance": {"enabled": True, "profiles": [profile]}})
    mend = "sed -i 's/== 0/== 0 and (year % 100 != 0 or year % 400 == 0)/' leap.py"
    report = r"Centuries are right now.\n\nEVIDENCE:\n- file: leap.py\n\nNEXT:\n- Add 2100 to the tests"
    await covey.run("rook@desk", f"Mend leap years\n$ {mend}\n$ printf '{report}'", task_id="mend", **repo.worktree)
    await covey.configure({"task_acceptance.enabled": False})
    await covey.run("wren@desk", "Lint the package\n$ echo clean", task_id="lint", after=["mend"])
    await covey.send("heron@rack", "Run the slow tests\n$ echo started; sleep 600", task_id="tests", after=["mend"])
    await covey.send("wren@desk", "Build the wheel\n$ sleep 600", task_id="wheel", after=["lint"])
    await covey.send("rook@desk", "Publish the release", task_id="publish", after=["wheel"], after_any=["tests"])
    await covey.send("heron@rack", "Measure the start-up time", task_id="measure", due="2h")
    await covey.send("finch@desk", "Clear the build folder", task_id="clean")
    await until_asked(covey, "clean")
    for title in ("Write the release notes", "Check the upgrade path", "Review the parser", "Renew the certificate"):
        item = await covey.items.add(title, description="Before the release goes out.")
    await covey.items.claim(item.id, "rook@desk")
    with zipfile.ZipFile(tmp_path / "materials.zip", "w") as archive:
        archive.writestr("sites.txt", "north\n")
    order = await covey.orders.add(ORDER, "lark", materials=tmp_path / "materials.zip", commands_only=True)
    run = await covey.orders.wait((await covey.orders.start(order.id)).id)
    nodes[3].kill()
    await until_linked(covey, "attic", connected=False)
    pages = {name: name for name in ("send", "checklist", "watchers", "orders", "runs", "audit", "sign-in")}
    pages |= {"overview": "", "tasks": "tasks?node=desk", "task": "task?id=mend", "refused": "task?id=none"}
    return pages | {"order": f"order?id={order.id}", "run": f"run?id={run.id}"}


async def test_every_page_fits_a_desktop_and_a_phone(cluster, page, tmp_path, request):
    nodes = cluster.mesh(
        laptop=with_http(**HASTY, workers={"lark": ACTOR}),
        desk=HASTY | {"workers": {"rook": ACTOR | {"role": "coder"}, "wren": ACTOR | MANY, "finch": asking()}},
        rack=HASTY | {"workers": {"heron": ACTOR | {"role": "tester"}}},
        attic={"workers": {"owl": python_worker("echo")}},
    )
    folder = Path(os.environ.get("COVEY_SCREENSHOTS") or tmp_path)
    for node in nodes:
        request.addfinalizer(lambda node=node: node.kill(signal.SIGTERM))
    async with nodes[0].client() as covey:
        pages = await fill_the_mesh(covey, nodes, tmp_path)
        await page.goto(await link_for(covey))
        for name, path in pages.items():
            await go(page, path)
            if name == "task":
                await expect(page.locator("#verification b")).to_have_text("verified")
                await expect(page.locator(".diff .added")).to_contain_text("year % 400")
                await expect(page.locator("#graph .box")).to_have_count(5)
            for look, width, scheme in (("desktop", 1280, "light"), ("phone", 390, "dark")):
                await page.set_viewport_size({"width": width, "height": 720})
                await page.emulate_media(color_scheme=scheme)
                await page.screenshot(path=folder / f"{name}-{look}.png", full_page=True)
                assert await page.evaluate("document.documentElement.scrollWidth") <= width, (name, look)

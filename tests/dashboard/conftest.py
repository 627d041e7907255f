import shutil

import pytest

from tests.dashboard.browser import Tab


@pytest.fixture
async def tab():
    """Opens a browser of its own on a node."""
    opened = []

    def tab(node):
        opened.append(Tab(node))
        return opened[-1]

    yield tab
    for each in opened:
        await each.session.close()


@pytest.fixture
async def page():
    """A page on which no script fails, no dialog of the browser's opens, and the policy has nothing to block."""
    playwright, faults = pytest.importorskip("playwright.async_api"), []
    playwright.expect.set_options(timeout=30_000)
    async with playwright.async_playwright() as driver:
        # The same engine, without the windows that cost most of the CPU.
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = await driver.chromium.launch(executable_path=program)
        page = await (await browser.new_context(viewport={"width": 1280, "height": 800})).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert not faults

"""The manual points at what exists, and its first example runs."""

import asyncio
import re
import textwrap

import pytest

from covey_node.cli.main import COMMANDS
from tests.cluster import ROOT, python_worker

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page_and_the_reference_every_command():
    readme, reference = (ROOT / "README.md").read_text(), (ROOT / "docs/cli.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
    assert [name for name in COMMANDS if not re.search(f"`{name}[ `]", reference)] == []


async def test_the_readmes_program_runs(cluster, monkeypatch, capsys):
    node = await asyncio.to_thread(cluster.node, "big", workers={"coder": python_worker("echo")})
    monkeypatch.setenv("COVEY_HOME", str(node.home))
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(f"async def main():\n{textwrap.indent(program, '    ')}", scope := {})
    await scope["main"]()
    assert capsys.readouterr().out == "completed Review the parser\n"

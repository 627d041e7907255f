"""The manual points at what exists, and its examples do what it shows."""

import os
import re
import shlex
import subprocess
import sysconfig

import click
import pytest

from covey_node.checks import declared
from covey_node.cli.main import COMMANDS, covey
from covey_node.config import Settings
from covey_node.settings.loading import load
from tests.cluster import ROOT, clean_environment, python_worker

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# Their examples need nothing but a new node.
GUIDES = ["tasks", "workers", "plans", "delegation", "checklist", "orders", "memory", "watchers", "schedules", "a2a"]
# Ids, times and dates.
VARYING = re.compile(r"\b[0-9a-z]{20}\b|w\d+\.\d+-\w+|\d+\.\ds|[\d-]+ \d\d:\d\d\b(?!:)|\d\d:\d\d:\d\d")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL)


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


def test_every_command_and_flag_in_an_example_exists():
    examples = "".join(block for page in PAGES for block in blocks(page, "sh|console"))
    lines = re.findall(r"^(?:\$ )?covey (.*)", examples, re.MULTILINE)
    assert lines
    for line in lines:
        line = re.sub(r"^land (?!add |list|cancel )", "land add ", line)
        command, words = covey, shlex.split(line.partition(" -- ")[0], comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        flags = {flag for option in command.params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_every_example_of_settings_loads(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "toml")]
    assert examples
    for example in examples:
        if "[[checks]]" in example:
            assert declared.parse(example)
            continue
        (tmp_path / "covey.toml").write_text(example)
        assert load(Settings, tmp_path / "covey.toml", {}) != Settings(), example


def test_the_readmes_program_runs(cluster, monkeypatch, capsys, tmp_path):
    node = cluster.node("big", workers={"coder": python_worker("echo")})
    monkeypatch.setenv("COVEY_HOME", str(node.home))
    (repository := tmp_path / "app").mkdir()
    monkeypatch.chdir(repository)
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty", shell=True, check=True
    )
    [program] = blocks(ROOT / "README.md", "python")
    exec(program, {})
    assert capsys.readouterr().out == "completed Review the parser\n"


def steady(text):
    return " ".join(VARYING.sub("*", text).split())


@pytest.mark.system
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_prints_what_it_shows_on_a_new_node(guide, tmp_path):
    page = ROOT / f"docs/{guide}.md"
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])

    def run(script):
        env = clean_environment() | {"HOME": str(tmp_path), "PATH": path, "COLUMNS": "120"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env, text=True, **pipes).stdout

    for name, text in re.findall(r"Save\sthis\sas\s`(\S+)`:\n\n```\w+\n(.*?)```", page.read_text(), re.DOTALL):
        (tmp_path / name).write_text(text)
    typed, shown = [], []
    for line in "".join(blocks(page, "console")).splitlines():
        in_a_quote = typed and "\n".join(typed).count("'") % 2
        (typed if line.startswith("$ ") or in_a_quote else shown).append(line.removeprefix("$ "))
    try:
        welcome = run("covey serve --name laptop --detach --api 127.0.0.1:0 --mesh off --http 127.0.0.1:0")
        with (tmp_path / ".covey/covey.toml").open("a") as settings:
            settings.writelines(re.findall(r"to\s`covey.toml`:\n\n```toml\n(.*?)```", page.read_text(), re.DOTALL))
        printed = steady(run("\n".join(typed).replace("127.0.0.1:18800", re.search(r"http +(\S+)", welcome)[1])))
    finally:
        run("covey stop")
    assert shown
    for piece in "…".join(shown).split("…"):
        assert steady(piece) in printed, printed

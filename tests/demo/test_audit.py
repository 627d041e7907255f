"""The demo's audit asks no node, so these give it a night that never was."""

import json
import re
from types import SimpleNamespace

import pytest

from covey.errors import Unavailable
from covey_node.demo.acts import audit
from covey_node.demo.narrator import Narrator
from covey_node.demo.run import perform

GOOD = ["may-day", "christmas", "rename", "deadline", "months", "renewals", "quarters", "leap", "ages"]


async def land(stage, name):
    await stage.project.run("commit", "--all", "--allow-empty", f"--message=Work\n\nCovey-Task: {name}")


def sign(stage):
    with stage.work.log.open("a") as log:
        print(json.dumps({"task_id": "leap", "number": 1, "told": ""}), file=log)


async def nothing(stage):
    pass


async def a_red_commit_that_was_taken_back(stage):
    (stage.project.path / "week.py").write_text("def workdays(days): return []")
    await land(stage, "red")
    await stage.project.run("reset", "--hard", "HEAD~")


async def a_second_landing(stage):
    await land(stage, "leap")


async def a_file_left_behind(stage):
    (stage.project.path / "holidays.py").write_text("")


async def a_second_run(stage):
    sign(stage)


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        (nothing, []),
        (a_red_commit_that_was_taken_back, ["All 4 pass"]),
        (a_second_landing, ["main has 9 tasks"]),
        (a_file_left_behind, ["The files in its checkout moved with it"]),
        (a_second_run, ["By the workers' own log"]),
    ],
)
async def test_a_broken_promise_fails_the_demo(fault, failed, capsys):
    async def play(stage):
        await stage.project.create()
        # As one batch, which moves main once.
        await stage.project.run("checkout", "--detach")
        for name in GOOD:
            await land(stage, name)
        await stage.project.run("checkout", "-B", "main")
        sign(stage)
        await fault(stage)

    status = await perform(Narrator(), [SimpleNamespace(TITLE="A night", play=play), audit])

    assert (status, re.findall("FAILED  ([^,\n]*)", capsys.readouterr().out)) == (len(failed), failed)


@pytest.mark.parametrize("git", [None, "git version 2.34.1"])
async def test_without_a_git_that_can_merge_it_says_so_and_starts_nothing(git, tmp_path, monkeypatch, capsys):
    if git:
        (tmp_path / "git").write_text(f"#!/bin/sh\necho {git}\n")
        (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(Unavailable, match=r"needs git 2\.39"):
        await perform(Narrator())
    assert capsys.readouterr().out == ""

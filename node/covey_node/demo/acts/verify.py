"""Sends coding work to another node, and lets the sender's own tests catch a false claim."""

import shlex
import shutil
import sys

from covey.git import Repository
from covey_node.demo.stage import BYSTANDER, ORIGIN, Stage
from covey_node.worktrees.stores import NO_SETTINGS

TITLE = "A worker's word is not enough"

_FILES = {
    "leap.py": "def is_leap(year):\n    raise NotImplementedError\n",
    "test_leap.py": """\
import unittest
from leap import is_leap

class Leap(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertEqual([is_leap(2023), is_leap(2024)], [False, True])

    def test_centuries(self):
        self.assertEqual([is_leap(1900), is_leap(2000)], [False, True])
""",
}
_CODER = {"runner": "python", "function": "covey_node.demo.coder:work", "role": "coder"}
_PROFILE = {"name": "unit", "command": [f"{shlex.quote(sys.executable)} -m unittest"], "protected": ["test_leap.py"]}


async def play(stage: Stage) -> None:
    narrator, client = stage.narrator, stage.client
    if not shutil.which("git"):
        narrator.say("Left out: this part needs git.")
        return
    repository = await _new_repository(stage)
    await stage.nodes[BYSTANDER].client.configure({"workers.scripted": _CODER})
    await client.configure({"task_acceptance": {"enabled": True, "profiles": [_PROFILE]}})
    narrator.say(
        f"{ORIGIN} has a git repository with two tests, and sends scripted@{BYSTANDER} a task with --worktree."
    )
    narrator.say("That worker is a script, not a model. Its first answer is wrong on purpose; the tests are real.")

    task = await client.run(f"scripted@{BYSTANDER}", "Write is_leap", worktree=True, repository=repository.path)
    decisions = await client.checks.decisions(task.task_id)
    rows = []
    for decision in decisions:
        output = await client.checks.output(decision.id, decision.checks[0].name) if decision.checks else b""
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2] or decision.reason
        rows.append((str(decision.turn), decision.commit[:8], decision.node, last_line, decision.status))
    narrator.say(f'Each time it reports "{task.summary}"')
    narrator.table(("turn", "commit", "checked on", "the tests say", "verdict"), rows)
    narrator.say(f"The branch {task.worktree.branch} came back as a git bundle: {task.worktree.diffstat}.")
    statuses = [decision.status for decision in decisions]
    narrator.claim("The false claim was sent back, and the mended code accepted", statuses == ["rejected", "accepted"])
    at_home = await repository.commit_of(task.worktree.branch) == task.verification.revision
    narrator.claim(f"The verified commit is a branch on {ORIGIN}", task.verification.label == "verified" and at_home)


async def _new_repository(stage: Stage) -> Repository:
    repository = Repository(stage.folder / "leap", env=NO_SETTINGS)
    repository.path.mkdir()
    for name, text in _FILES.items():
        (repository.path / name).write_text(text, encoding="utf-8")
    await repository.run("init")
    await repository.run("add", "--all")
    await repository.run("-c", "user.name=demo", "-c", "user.email=demo@example.com", "commit", "--message=Add tests")
    return repository

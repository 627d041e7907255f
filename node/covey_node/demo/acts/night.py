"""Quotes what each author is told when its work comes back, until no author has anything left to do.

From then on no task's own check runs, so the next kill can cut off only the landing queue.
"""

import re

from covey.words import LandingState
from covey_node.demo.project import BREAKING, CONFLICTING
from covey_node.demo.stage import Stage
from covey_node.demo.work import Turn

TITLE = "The night: each coder says that all tests pass, and some are told otherwise"

_OBJECTION = re.compile(r"^# (The acceptance check .*|Your work (?:was reviewed|could not land).*)", re.MULTILINE)
# An error without the file that it names, or else a reviewer's comment.
_DETAIL = re.compile(r"^# (?:> (\w+Error: .*?)(?: \(/.*)?|The comment:\n# > (.*))$", re.MULTILINE)


async def play(stage: Stage) -> None:
    seen = 0

    async def authors_are_done() -> bool:
        nonlocal seen
        entries, turns = await stage.landings(), stage.work.turns()
        for turn in turns[seen:]:
            _quote(stage, turn)
        seen = len(turns)
        if any(entry.state in (LandingState.WAITING, LandingState.SENT_BACK) for entry in entries.values()):
            return False
        pairs = [[entries[name] for name in pair] for pair in (CONFLICTING, BREAKING)]
        return all(any(entry.rounds for entry in pair) or all(entry.ended_at for entry in pair) for pair in pairs)

    await stage.until(authors_are_done)


def _quote(stage: Stage, turn: Turn) -> None:
    if objection := _OBJECTION.search(turn.told):
        stage.narrator.say(f"{turn.task_id.partition('.')[0]:<11}{objection[1]}")
        for error, comment in _DETAIL.findall(turn.told)[-1:]:
            stage.narrator.say(f"{'':<11}> {error or comment}")

"""Reads in the origin's records what stopped each of the coders' mistakes."""

from covey.words import ReviewStatus
from covey_node.demo.project import BREAKING, CONFLICTING, NEVER_RIGHT
from covey_node.demo.stage import Stage

TITLE = "What its records say"


async def play(stage: Stage) -> None:
    claim, entries = stage.narrator.claim, await stage.landings()
    tasks = {name: await stage.client.get(name) for name in entries}

    async def verdicts(name: str) -> list[str]:
        return [decision.status for decision in await stage.client.checks.decisions(name)]

    def one_went_back(pair: tuple[str, str], *, conflicts: bool) -> bool:
        back = [bool(entries[name].conflicts) for name in pair if entries[name].rounds]
        return back == [conflicts] and all(tasks[name].verification.label == "verified" for name in pair)

    claim(
        'The checks caught the false "done" of leap, and accepted its mend',
        await verdicts("leap") == ["rejected", "accepted"],
    )
    claim(f"They rejected {NEVER_RIGHT} both times", await verdicts(NEVER_RIGHT) == ["rejected", "rejected"])
    review = tasks["quarters"].review
    claim(
        "The review sent quarters back, and approved its next commit",
        (review.rounds, review.status, review.commit) == (2, ReviewStatus.APPROVED, tasks["quarters"].worktree.commit),
    )
    below = tasks["months"].worktree.commit
    claim("renewals began on the work of months", bool(below) and tasks["renewals"].worktree.base == below)
    claim(f"{' and '.join(CONFLICTING)} conflict, and one went back", one_went_back(CONFLICTING, conflicts=True))
    claim(
        f"{' and '.join(BREAKING)} pass alone and fail together, and one went back",
        one_went_back(BREAKING, conflicts=False),
    )

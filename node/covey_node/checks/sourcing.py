"""Gives a new base its repository's checks, from nothing that a worker wrote."""

import io

from covey.git import Repository
from covey.v1.coding_pb2 import Base
from covey_node.checks import declared
from covey_node.checks.declared import FILE
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.stores import ObjectStore


async def settle(store: ObjectStore, base: Base, turn: ActiveTurn | None) -> None:
    """`turn` is the one that sends the task, if no user does."""
    if turn:
        base.checks = turn.assignment.base.checks
        return
    base.checks = await text_at(store, base.commit)
    if any(check.readable or check.cache for check in declared.parse(base.checks)):
        base.notices.append(f"`readable` and `cache` in {FILE} have no effect: only a node's settings open its sandbox")


async def text_at(repository: Repository, commit: str) -> str:
    if not (facts := (await repository.run("ls-tree", "--long", "--full-tree", commit, "--", FILE)).split()):
        return ""
    mode, _, blob, size_bytes, _ = facts
    if not mode.startswith("100"):
        raise declared.refusal(f"{FILE}: must be a file, not a link or a folder")
    declared.require_small(int(size_bytes))
    await repository.run("cat-file", "blob", blob, into=(content := io.BytesIO()))
    return declared.text_of(content.getvalue())

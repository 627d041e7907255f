"""Puts a task's branch in the repository that it was sent from."""

import tempfile
from pathlib import Path

from covey.errors import CoveyError, NotFound
from covey.git import BRANCH_PREFIX, Repository
from covey.shortage import raise_if_shortage
from covey.v1.coding_pb2 import Base, Worktree
from covey_node.worktrees.stores import ObjectStore


async def deliver(store: ObjectStore, base: Base, work: Worktree, max_bytes: int) -> str:
    """Adds the branch to the owner's repository, and says so in `work`. Returns a notice if it cannot."""
    work.branch, work.delivered = BRANCH_PREFIX + base.name, False
    if not base.deliver:
        return ""
    target = Repository(Path(base.path))
    try:
        if not (shared := await target.first_held(base.commit, base.sent)):
            raise NotFound("the repository is not there")
        if not await target.has_all_of(work.commit):
            with tempfile.TemporaryFile(dir=store.path) as bundle:
                await store.write_bundle(work.commit, [shared], bundle, max_bytes)
                await target.read_bundle(bundle, work.commit)
        work.branch, work.delivered = await target.add_branch(work.branch, work.commit, base.move.replaces), True
    except (CoveyError, OSError) as error:
        raise_if_shortage(error)
        return f"the branch could not be put in {base.path}: {error}; `covey task fetch` gets it"
    return ""

"""Finds the repository of a workspace that is a linked worktree, without which git cannot work there."""

import os
from collections.abc import Iterable
from pathlib import Path

from covey.shortage import unless_shortage
from covey_node.trees.reaching import read, real_path
from covey_node.workspaces.offers import Offer

_MAX_LINK_BYTES = 4096


def of_worktree(workspace: Path, distrusted: Iterable[str]) -> Offer:
    """A worker can write its `.git`, so that counts only if it is answered from where no worker can write."""
    offer = Offer(distrusted)
    with unless_shortage(OSError, ValueError):
        own = real_path(workspace / _line(workspace, ".git").removeprefix("gitdir: "))
        if own.parent.name != "worktrees" or not offer.believes(str(own)):
            return offer
        if real_path(own / _line(own, "gitdir")) == real_path(workspace) / ".git":
            offer.show(str(own.parent.parent))
    return offer


def _line(folder: Path, name: str) -> str:
    return os.fsdecode(read(folder, name, _MAX_LINK_BYTES)).strip()

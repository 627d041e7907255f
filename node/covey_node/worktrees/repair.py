"""Makes git work again in a checkout, and deletes nothing that a worker wrote."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from covey.git import GIT_DRAFTS
from covey.shortage import unless_shortage
from covey_node.trees.reaching import folder_in
from covey_node.trees.removing import remove_tree
from covey_node.trees.threads import off_loop
from covey_node.trees.walking import Walk
from covey_node.worktrees.sidecar import Sidecar, append, read

CheckOut = Callable[[Path], Awaitable[None]]

_LOCKS_DEPTH = 100
_LOOSE_OBJECTS = re.compile(r"(^|/)objects/[0-9a-f]{2}$")


def has_git_folder(checkout: Path) -> bool:
    return (checkout / ".git").is_dir() and not (checkout / ".git").is_symlink()


async def remove_locks(checkout: Path, *, drafts: bool = False) -> None:
    """No process of a turn is left, so a lock is that of a git that was killed.

    `drafts` are the objects that a git was writing when the disk filled, which would keep it full.
    """

    def remove() -> None:
        with folder_in(checkout, [".git"]) as top, Walk(top) as walk:
            for name, is_folder in walk:
                with unless_shortage(OSError):
                    if not is_folder and (name.endswith(".lock") or (drafts and name.startswith(GIT_DRAFTS))):
                        os.unlink(name, dir_fd=walk.folder)
                    elif is_folder and walk.depth < _LOCKS_DEPTH and (drafts or not _LOOSE_OBJECTS.search(walk.path)):
                        walk.enter()

    with unless_shortage(OSError):
        await off_loop(remove)


@contextlib.asynccontextmanager
async def fresh_twin(checkout: Path, check_out: CheckOut) -> AsyncIterator[Path]:
    twin = checkout.with_name(f"{checkout.name}.fresh")
    await remove_tree(twin)
    try:
        await check_out(twin)
        yield twin
    finally:
        await remove_tree(twin)


async def replace_git_folder(sidecar: Sidecar, check_out: CheckOut) -> Path | None:
    """Returns where the old one is now, if there was one."""
    old, kept = sidecar.checkout / ".git", None
    async with fresh_twin(sidecar.checkout, check_out) as twin:
        for name in ("exclude", "attributes"):
            append(twin, f".git/info/{name}", sidecar.rules(name))
        if os.path.lexists(old):
            sidecar.set_aside.mkdir(exist_ok=True)
            kept = old.rename(sidecar.set_aside / f"{len(os.listdir(sidecar.set_aside)) + 1}.git")
        (twin / ".git").rename(old)
    return kept


def has_lost_excludes(sidecar: Sidecar) -> bool:
    present = read(sidecar.checkout, ".git/info/exclude").splitlines()
    return not {line for line in sidecar.rules("exclude").splitlines() if line} <= set(present)

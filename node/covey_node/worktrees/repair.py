"""Makes git work again in a checkout, and deletes nothing that a worker wrote."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from covey_node.worktrees.sidecar import Sidecar, append, read
from covey_node.worktrees.stores import remove_tree

CheckOut = Callable[[Path], Awaitable[None]]


def has_git_folder(checkout: Path) -> bool:
    return (checkout / ".git").is_dir() and not (checkout / ".git").is_symlink()


async def remove_locks(checkout: Path) -> None:
    """No process of a turn is left, so a lock is that of a git that was killed."""

    def remove() -> None:
        for parent, folders, files, descriptor in os.fwalk(checkout / ".git"):
            if os.path.basename(parent) == "objects" and "pack" in folders:
                folders[:] = [name for name in folders if name in ("info", "pack")]
            for name in files:
                if name.endswith(".lock"):
                    os.unlink(name, dir_fd=descriptor)

    with contextlib.suppress(OSError):
        await asyncio.to_thread(remove)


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

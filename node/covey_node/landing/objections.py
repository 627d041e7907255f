"""What keeps an entry off a branch although git merges it cleanly, and whatever the tests would say."""

import re

from covey.errors import WrongState
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing
from covey_node.checks import declared, protection
from covey_node.worktrees.stores import ObjectStore

# Covey's merges have git name each side by its commit.
_MARKER = r"^(<{7,}|>{7,}) [0-9a-f]{40}"
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_MOST_SEARCHED = 20


async def require_none(store: ObjectStore, tip: Base, entry: Landing, onto: str, tree: str) -> None:
    """A task's own checks were those of its base, and saw nothing of the unfinished work that it began with."""
    if entry.handed and entry.conflicts:
        changed = {path for path, _ in await protection.between_commits(store, entry.handed, entry.commit)}
        for path in entry.conflicts:
            if path not in changed and await store.ask("rev-parse", "--verify", f"{entry.handed}:{path}"):
                raise WrongState(f"its repair has left {path!r} as git chose it", "To accept that, land it again.")
    patterns = [declared.FILE, *(each for check in declared.parse(tip.checks) for each in check.protected)]
    if objection := protection.objection_to(patterns, await protection.between_commits(store, onto, tree)):
        raise WrongState(objection.reason, "To accept that, land its branch.")


async def files_with_markers(store: ObjectStore, onto: str, tree: str) -> list[str]:
    """Those that gain a marker of a merge that was made here. Any other may be a test's data."""
    asked = ("diff-tree", "-r", "-z", "--name-only", "--text", "--diff-filter=d", "-G", _MARKER, onto, tree)
    found = []
    for path in [each for each in (await store.run(*asked)).split("\0") if each][:_MOST_SEARCHED]:
        if await store.describe(await _sides(store, tree, path) - await _sides(store, onto, path)):
            found.append(path)
    return found


async def _sides(store: ObjectStore, tree: str, path: str) -> set[str]:
    lines = await store.ask("grep", "-a", "-h", "-E", _MARKER, tree, "--", f":(literal){path}")
    return set(_COMMIT.findall(lines or ""))

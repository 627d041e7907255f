"""Merges commits in a node's store, with no checkout. No conflict is ever settled by picking a side."""

from collections.abc import Sequence
from dataclasses import dataclass

from covey.errors import GitFailed
from covey.v1.habits_pb2 import Habits
from covey_node.worktrees.habits import identity
from covey_node.worktrees.stores import ObjectStore


@dataclass(frozen=True, slots=True)
class Merged:
    # A file that conflicts has git's markers in it, if it is text.
    tree: str
    is_clean: bool
    conflicts: Sequence[str]


async def merge(store: ObjectStore, ours: str, theirs: str) -> Merged:
    words = ("merge-tree", "--stdin", "--name-only", "--no-messages")
    try:
        status, tree, *paths = (await store.run(*words, stdin=[f"{ours} {theirs}\n".encode()])).split("\0")
    except GitFailed as error:
        raise GitFailed(error.message, "Merging needs git 2.39 or later.") from None
    return Merged(tree, status == "1", [path for path in paths if path])


async def replay(store: ObjectStore, onto: str, since: str, work: str) -> Merged:
    """What changed from `since` to `work`, on top of `onto`, whatever history they share."""
    # Before 2.40, git cannot be told the base of a merge.
    sides = [await commit(store, f"{side}^{{tree}}", [since], "A side", Habits()) for side in (onto, work)]
    return await merge(store, *sides)


async def commit(store: ObjectStore, tree: str, parents: Sequence[str], message: str, habits: Habits) -> str:
    """By the user. Whoever wants it to last has the store keep it."""
    name, email = identity(habits, "covey")
    user = ("-c", f"user.name={name}", "-c", f"user.email={email}")
    options = (word for parent in parents for word in ("-p", parent))
    return await store.run(*user, "commit-tree", *options, tree, stdin=[message.encode(errors="replace")])

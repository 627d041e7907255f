"""Gives a new base its repository's checks, from nothing that the worker who sends it could have written."""

import re
from pathlib import PurePosixPath

from covey.v1.coding_pb2 import Base
from covey_node.checks import declared, workspace_heads
from covey_node.checks.declared import FILE
from covey_node.checks.rolls import listed
from covey_node.checks.workspace_heads import Head
from covey_node.store.database import Store
from covey_node.workers.turn import ActiveTurn
from covey_node.worktrees.stores import ObjectStore

_NO_EFFECT = f"`readable` and `cache` in {FILE} have no effect: only a node's settings open its sandbox"
_NOT_THE_USERS = f"the checks in {FILE} do not apply: a worker sent this task, and could have written them"


class Sourcing:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def settle(self, objects: ObjectStore, base: Base, turn: ActiveTurn | None) -> None:
        """`turn` is the one that sends the task, if no user does."""
        if not turn:
            base.checks = await declared.text_at(objects, base.commit)
            base.notices.extend({_NO_EFFECT for check in declared.parse(base.checks) if check.readable or check.cache})
            if missing := await _missing_tests(objects, base):
                base.notices.append(f"`base_tests` in {FILE} names {listed(missing)}, which the commit does not have")
            return
        own = turn.assignment.base
        if own.commit:
            base.checks, base.tests_from, base.by_worker = own.checks, own.tests_from or own.commit, own.by_worker
            base.users_commit, is_known = own.users_commit, await objects.holds(base.tests_from)
        else:
            users = workspace_heads.find(self._store.reader, base.path) or Head()
            if users.fault:
                raise declared.refusal(users.fault)
            base.checks, base.tests_from, base.users_commit = users.checks, users.commit_id, users.commit_id
            is_known = bool(users.commit_id) and await objects.holds(users.commit_id)
            if not base.checks and await objects.run("ls-tree", base.commit, "--", FILE):
                base.notices.append(_NOT_THE_USERS)
        if not is_known:
            base.tests_from, base.users_commit, base.by_worker = "", "", True


async def _missing_tests(objects: ObjectStore, base: Base) -> list[str]:
    """A slip of the pen would leave the tests unguarded."""
    named = {str(PurePosixPath(pattern)) for check in declared.parse(base.checks) for pattern in check.base_tests}
    if not (paths := sorted(path for path in named if re.fullmatch(r"[\w./ -]{1,200}", path) and path != ".")):
        return []
    found = await objects.run("ls-tree", "-t", "-z", "--name-only", "--full-tree", base.commit, "--", *paths)
    return [repr(path) for path in paths if path not in found.split("\0")]

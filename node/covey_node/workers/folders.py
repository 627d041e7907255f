"""Where sessions and workspaces lie."""

import functools
import hashlib
import re
from pathlib import Path

from covey_node.home import Home
from covey_node.store.transaction import Tx
from covey_node.tasks.kinds import Kind
from covey_node.tasks.places import SHARED_SESSIONS
from covey_node.tasks.rows import Row
from covey_node.trees.trash import Trash
from covey_node.workers.settings import WorkerSettings


def user_folder(scope: str) -> str:
    """A peer chooses part of a scope, and some disks ignore letter case, so odd ones get a digest."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_@-]{0,100}(\.[0-9a-f]{16})?", scope):
        return scope
    return f"{re.sub(r'[^A-Za-z0-9]', '_', scope)[:40]}.{hashlib.sha256(scope.encode()).hexdigest()[:24]}"


def owns_its_session(row: Row) -> bool:
    """Whether a session was made on this node for this one task."""
    task = row.task
    borrowed = task.follows or task.kind == Kind.ALERT or (not row.plain and task.candidates)
    return bool(task.session and task.session not in SHARED_SESSIONS and not (row.executor or borrowed))


class Folders:
    def __init__(self, home: Home) -> None:
        self.home, self.trash = home, Trash(home.trash)
        # Each turn in a sandbox asks for every hidden path again.
        self._located = functools.lru_cache(1024)(lambda written: home.path / Path(written).expanduser())

    def path(self, written: str) -> Path:
        """A path as the settings give it."""
        return self._located(written)

    def session(self, row: Row) -> Path:
        return self.home.sessions / row.task.worker / user_folder(row.scope) / row.task.session

    def workspace(self, row: Row, settings: WorkerSettings) -> Path:
        if settings.workspace:
            return self.path(settings.workspace)
        return self.home.workspaces / row.task.worker / user_folder(row.scope)

    def forget_session(self, tx: Tx, row: Row) -> None:
        """A session made for one task goes when that task is pruned, which is after its follow-ups."""
        if owns_its_session(row):
            tx.after_commit(functools.partial(self.trash.put, self.session(row)))

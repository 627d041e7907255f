"""One run of one profile on one set of files."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey_node.checks.decisions import Finding
from covey_node.checks.rolls import Roll
from covey_node.checks.settings import Profile
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.workers.settings import WorkerSettings

# Stores the decision as it stands, which is done before each command starts.
Record = Callable[[Tx], None]


@dataclass(eq=False, slots=True)
class Case:
    # For a run that is tied to no task, one that is not stored, and only says whose the run is.
    row: Row
    decision: Decision
    profile: Profile
    base: Base
    # Both are None for a branch that came from a peer.
    worker: WorkerSettings | None = None
    workspace: Path | None = None
    # The folder of the copy that the profile is about. A workspace is copied as that folder.
    within: PurePosixPath = field(default_factory=PurePosixPath)
    # A commit in this node's store that is run in place of a candidate, and so is not screened.
    trial: str = ""
    # Where its commands' output goes, if not with its stored decision.
    outputs: Path | None = None
    # Whether a run that was rejected may all the same leave its installs to later checks.
    is_excused: Callable[[Finding], bool] = field(default=lambda _: False, init=False)
    # It has put much into its caches that no later check may use.
    has_lost_downloads: bool = field(default=False, init=False)
    only_sets_up: bool = field(default=False, init=False)
    # If there is one, it is filled in with the names of the tests.
    roll: Roll | None = field(default=None, init=False)
    copied: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    # A shortage has cut its try short.
    is_put_off: bool = field(default=False, init=False)

    @property
    def commit(self) -> str:
        return self.trial or self.decision.commit

    @property
    def is_unworked(self) -> bool:
        """For a repository's check: no worker has had a part in these files, or only one whose work was accepted."""
        is_accepted = self.base.tests_from in ("", self.commit) and not self.base.by_worker
        return self.decision.declared and self.commit == self.base.commit and is_accepted

    @property
    def users_commit(self) -> str:
        """A node of the first release names none, and stacks no work."""
        base = self.base
        return base.users_commit or ("" if base.by_worker or base.tests_from or base.sent else base.commit)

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
    # Whether a run that was rejected may all the same leave its downloads and installs to later checks.
    is_excused: Callable[[Finding], bool] = field(default=lambda _: False, init=False)
    # Even if this run accepts, a further one may reject the same candidate.
    is_provisional: bool = field(default=False, init=False)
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
        return self.decision.declared and self.commit == self.base.commit and not self.base.tests_from

"""Puts into words what a checkout has that its branch lacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from covey.endings import NOT_ON_THE_BRANCH
from covey.limits import MIB
from covey_node.worktrees import litter, survey
from covey_node.worktrees.history import Why
from covey_node.worktrees.sidecar import Record
from covey_node.worktrees.staging import MAX_NEW_FILE_BYTES
from covey_node.worktrees.survey import Index, Status, Submodules, listed

# Without these the work is not whole, and no check can vouch for it.
_OMISSIONS = {
    Why.SEALED: "your git encrypts {}, or would stop doing so, and the worker has no key",
    Why.CONFLICT: "there are open conflicts in {}",
    Why.ELSEWHERE: "the changes to {} were made to another version than the branch has",
    Why.REPOSITORY: "{} is a repository of its own, or lies in one, and its work is only in the checkout",
    Why.MIXED_WITH_SETUP: "the worker's changes to {} cannot be told from those of its setup",
    Why.UNREADABLE: "git cannot read or store {}",
    Why.PAST_THE_LIMIT: "with {} the branch would pass worktrees.max_bundle_mib",
}
_REMARKS = {
    Why.LARGE: f"{{}}, too large (over {MAX_NEW_FILE_BYTES // MIB} MiB, or past worktrees.max_bundle_mib)",
    Why.LINK: "the link {}, which would take the place of your own folder",
    Why.PACKAGES: "the installed packages in {}",
    Why.FROM_SETUP: "what its setup put in {}",
    Why.IGNORED: "{}, which git ignores",
}
_ASIDES = {Why.SHARED_LOCK_FILE: "the worker changed {} after its setup had, so the branch has both changes"}


@dataclass(slots=True)
class Account:
    left_out: dict[Why, set[str]]
    # Both are sentences about what has no path.
    omissions: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    async def add_the_uncommitted(
        self, top: Path, record: Record, status: Status, index: Index, inside: Submodules
    ) -> None:
        """What git was never asked to commit: ignored files, work in submodules, and what it does not see."""
        nested = {path.rstrip("/") for path in self.left_out[Why.REPOSITORY]}
        self.left_out[Why.REPOSITORY] = nested.union(await survey.work_in(top, record, inside))
        made = set(record.made)
        ignored = await survey.written(top, record, [*status.ignored, *inside.ignored])
        self.left_out[Why.IGNORED].update(path for path in ignored if litter.is_worth_naming(path) or path in made)
        unseen = await survey.out_of_sight(top, [*status.ignored, *index.submodules, *nested])
        unseen = [path for path in unseen if not survey.is_accounted_for(top, record, path)]
        histories = {path for path in unseen if path.endswith("/.git")}
        self.left_out[Why.UNREADABLE].update(set(unseen) - histories)
        self.remarks += [f"the history in {listed(histories)}"] if histories else []

    def omitted(self) -> str:
        return "; ".join([*self.omissions, *self._sentences(_OMISSIONS)])

    def notices(self) -> list[str]:
        return [NOT_ON_THE_BRANCH + each for each in (*self._sentences(_REMARKS), *self.remarks)] + self._sentences(
            _ASIDES
        )

    def _sentences(self, wording: Mapping[Why, str]) -> list[str]:
        return [words.format(listed(self.left_out[why])) for why, words in wording.items() if self.left_out[why]]

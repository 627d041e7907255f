"""What judges a commit on its way to a branch: the checks at the branch's tip, and the node's profiles for it."""

from dataclasses import replace
from pathlib import PurePosixPath

from covey.errors import InvalidArgument
from covey.v1.coding_pb2 import Base
from covey_node.checks import decisions, excuses
from covey_node.checks.decisions import Finding, Status
from covey_node.checks.declared import text_at
from covey_node.checks.profiles import Profiles, Site
from covey_node.checks.settings import DEFAULT_ROLE
from covey_node.checks.trials import Placed, Trials
from covey_node.workers.catalog import Catalog
from covey_node.worktrees.stores import Stores


class Testing:
    def __init__(self, catalog: Catalog, stores: Stores, profiles: Profiles, trials: Trials) -> None:
        self._catalog, self._stores, self._profiles, self._trials = catalog, stores, profiles, trials

    def covers(self, tip: Base) -> bool:
        return bool(tip.checks or self._profiles_for(tip))

    async def objection(self, scope: str, tip: Base, commit: str) -> Finding | None:
        if not ((own := self._profiles_for(tip)) or tip.checks):
            return decisions.cannot_run(f"{tip.branch} has no checks any more; see `covey init`")
        if own and (excuse := excuses.of_profile(self._catalog, scope, None)):
            return decisions.cannot_run(excuse)
        # A branch of the user's may bring other checks, which all later work will have to pass.
        after = Base.FromString(tip.SerializeToString())
        try:
            after.checks = await text_at(await self._stores.open(scope, tip), commit)
        except InvalidArgument as error:
            return decisions.cannot_run(error.message)
        for base, also in [(tip, own), *[(after, [])] * (after.checks != tip.checks)]:
            for decision, finding in await self._trials.run(scope, base, commit, also=also):
                if finding.status != Status.ACCEPTED:
                    return replace(finding, reason=f"{decision.profile}: {finding.reason}")
        return None

    def _profiles_for(self, tip: Base) -> list[Placed]:
        return profiles_for(self._profiles, tip, self._catalog.node)


def profiles_for(profiles: Profiles, tip: Base, node: str) -> list[Placed]:
    """One that is for all repositories counts only where there is nothing else."""
    site = Site.of_base(tip, node)
    if (named := profiles.naming(site)) or tip.checks:
        return named
    return [(general, PurePosixPath())] if (general := profiles.covering(DEFAULT_ROLE, site)) else []

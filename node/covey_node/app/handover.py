"""Wires hand-overs into a node, as a home and as an origin."""

from collections.abc import Collection
from typing import NamedTuple

from covey.v1.coding_pb2 import Base
from covey_node.app.checks import Checks
from covey_node.app.core import Core
from covey_node.app.worktrees import Worktrees
from covey_node.checks.profiles import Site
from covey_node.checks.settings import DEFAULT_ROLE
from covey_node.handover.calling import Calling
from covey_node.handover.choosing import Choosing
from covey_node.handover.following import Following
from covey_node.handover.handing import Handing
from covey_node.handover.lists import Lists
from covey_node.handover.queues import Queues
from covey_node.handover.recalling import Recalling
from covey_node.handover.routing import Routing
from covey_node.handover.taking import Taking
from covey_node.landing.testing import profiles_for


class Handovers(NamedTuple):
    handing: Handing
    taking: Taking


def install(core: Core, worktrees: Worktrees, checks: Checks) -> Handovers:
    def default() -> str:
        return core.settings.current.tasks.default_origin

    def judging(base: Base, workers: Collection[str]) -> list[str]:
        """The profiles that would judge those workers' tasks, if this node were their origin."""
        roles = {each.role for worker in workers for each in core.workers.known_as(worker.partition("@")[0])}
        covering = (checks.profiles.covering(role, Site.of_base(base, core.name)) for role in roles or [DEFAULT_ROLE])
        return sorted({profile.name for profile in covering if profile})

    def guarding(tip: Base) -> list[str]:
        return [profile.name for profile, _ in profiles_for(checks.profiles, tip, core.name)]

    store, operations, links, bases = core.store, core.operations, core.mesh.links, worktrees.bases
    calling = Calling(links, core.vouching, worktrees.stores)
    choosing = Choosing(store.reader, core.finder, core.workers, default)
    queues = Queues(store, operations, bases, calling, choosing, guarding)
    handing = Handing(store, core.clock, operations, bases, calling, choosing, queues, judging)
    following = Following(store, core.clock, core.changes, core.notifications, calling, queues)
    lists = Lists(store.reader, operations, calling)
    recalling = Recalling(store, links, core.vouching, core.notifications, calling)
    revoke, grown = core.revoking.revoke, core.reading.grown
    routing = Routing(store, operations, calling, handing, queues, lists, following, recalling, revoke, default, grown)
    taking = Taking(store, links, core.vouching, operations, core.lifecycle, core.catalog)
    operations.detour = routing.detour
    core.mesh.directory.on_removed.append(following.removed)
    core.pruning.keepers.append(taking.is_needed)
    core.mesh.directory.on_changed.append(recalling.members_changed)
    core.on_restored.append(recalling.restored)
    core.on_recovering.append(recalling.recover)
    core.on_started.append(following.start)
    core.on_stopping += [following.stop, recalling.stop]
    return Handovers(handing, taking)

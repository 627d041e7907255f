"""Starts a node and stops it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from covey_node.api.grpc_clients import ClientDoor
from covey_node.api.grpc_peers import PeerDoor
from covey_node.app import (
    a2a,
    accounts,
    acp,
    audit,
    checklist,
    checks,
    dashboard,
    founding,
    handover,
    http,
    landing,
    lifecycle,
    memory,
    model,
    orders,
    placing,
    probing,
    recovery,
    reviews,
    schedules,
    telemetry,
    tools,
    watchers,
    worktrees,
)
from covey_node.app.core import Core
from covey_node.clock import Clock
from covey_node.config import FIRST_SETTINGS, LiveSettings
from covey_node.home import Home
from covey_node.keys.leftovers import remove_leftovers
from covey_node.membership.cluster import cluster_of
from covey_node.membership.identity import establish
from covey_node.membership.mesh import Mesh
from covey_node.membership.self_joining import SelfJoining
from covey_node.store.database import Store
from covey_node.users.roster import Directory

_LAST_WORDS_S = 0.2


async def build(home: Home, clock: Clock, store: Store, settings: LiveSettings) -> Core:
    """A node that has settled what its last run left, and neither listens nor runs turns yet."""
    directory, cluster = Directory(store), cluster_of(settings.current.cluster)
    identity = await store.write(lambda tx: establish(tx, directory, settings.current.node.name, cluster))
    core = Core(home, settings, clock, store, Mesh(home, store, clock, identity, directory, cluster))
    if cluster and identity.ca_key is None:
        joining = SelfJoining(cluster, core.mesh)
        core.on_started.append(joining.start)
        core.on_stopping.append(joining.stop)
    _install_features(core)
    await core.plans.discard_unaccepted()
    await store.write_until_stored(partial(recovery.settle, core))
    await store.write_until_stored(core.dispatcher.load_queues)
    core.pruning.run()
    return core


def _install_features(core: Core) -> None:
    """Those that take part in a task's life hand their parts to `lifecycle.wire`."""
    observers, feeds = telemetry.install(core), http.install(core)
    for feature in (dashboard, checklist, acp, tools, model):
        feature.install(core)
    placer = placing.install(core)
    watching, runs = watchers.install(core, placer), orders.install(core)
    audit.install(core)
    accounts.install(core)
    founding.install(core)
    schedules.install(core)
    upkeep, branches = memory.install(core, placer), worktrees.install(core)
    judging = checks.install(core, branches)
    a2a.install(core)
    probing.install(core)
    reviewing, entering = reviews.install(core, branches), landing.install(core, branches, judging)
    handovers = handover.install(core, branches, judging)
    lifecycle.wire(
        core, placer, observers, feeds, watching, runs, upkeep, branches, judging, reviewing, entering, handovers
    )


@contextlib.asynccontextmanager
async def running(home: Home, clock: Clock, hurry: asyncio.Event) -> AsyncIterator[Core]:
    """A node that serves. Leaving the block stops it, and `hurry` cuts its turns' grace short."""
    home.create(FIRST_SETTINGS)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(home.locked())
        settings = LiveSettings(home)
        if home.sessions.exists():
            from covey_node.workspaces.strays import kill_strays

            kill_strays(home.sessions)
            remove_leftovers(home.sessions)
        store = Store(home.database_file, clock)
        stack.push_async_callback(store.close)
        core = await build(home, clock, store, settings)
        reach = core.mesh.reach
        clients = ClientDoor(core.operations, core.tokens, reach.api)
        peers = PeerDoor(store, core.mesh, core.vouching, core.executor, core.changes)
        reach.api.services.append(clients.add_to)
        reach.mesh.services.append(peers.add_to)
        for standard in (clients.standard, peers.standard):
            await standard.set_serving(True)
        stack.push_async_callback(_close_doors, core)
        settings.appliers.append(lambda new: reach.apply(new.listen))
        for apply in settings.appliers:
            await apply(settings.current)
        core.dispatcher.start()
        core.mesh.dialer.start()
        for start in core.on_started:
            await recovery.start(core, start)
        try:
            yield core
        finally:
            core.sending.stopping = True
            for standard in (clients.standard, peers.standard):
                await standard.set_serving(False)
            await wind_down(core, settings.current.node.shutdown_grace_s, hurry)
            await core.mesh.catch_up_peers()


async def wind_down(core: Core, grace_s: float, hurry: asyncio.Event) -> None:
    """Turns and checks share one grace."""
    await asyncio.gather(core.dispatcher.stop(grace_s, hurry), core.stages.stop(grace_s, hurry))


async def _close_doors(core: Core) -> None:
    for stop in reversed(core.on_stopping):
        await stop()
    await core.mesh.dialer.stop()
    core.mesh.links.close_all()
    await asyncio.gather(core.mesh.reach.api.stop(_LAST_WORDS_S), core.mesh.reach.mesh.stop(0))

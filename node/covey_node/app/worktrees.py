"""Wires worktrees into a node."""

from typing import NamedTuple

from covey_node.api.grpc_bundles import BundleDoor
from covey_node.app.core import Core
from covey_node.operations.homes import Homes
from covey_node.operations.worktrees import WorktreeOperations
from covey_node.spool import Spool
from covey_node.worktrees.arriving import Delivering, Fetching
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.generations import Generations
from covey_node.worktrees.prefetch import Prefetching
from covey_node.worktrees.stacking import Stacking
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.transfers import Transfers
from covey_node.worktrees.turns import WorktreeTurns


class Worktrees(NamedTuple):
    bases: Bases
    prefetching: Prefetching
    turns: WorktreeTurns
    fetching: Fetching
    delivering: Delivering
    transfers: Transfers
    checkouts: Checkouts
    stacking: Stacking
    stores: Stores
    spool: Spool
    generations: Generations


def install(core: Core) -> Worktrees:
    store, mesh = core.store, core.mesh
    stores = Stores(core.home, lambda: core.settings.current.worktrees)
    spool = Spool(core.home.path / "transfers", core.clock, keep_s=24 * 3600)
    transfers = Transfers(store.reader, mesh, core.origin, core.executor, stores, spool)
    checkouts = Checkouts(store, core.host, stores)
    bases = Bases(core.name, store.reader, core.lifecycle, core.dispatcher.active, stores, spool)
    delivering = Delivering(store.reader, stores, transfers)
    turns = WorktreeTurns(store, stores, checkouts, transfers)
    prefetching = Prefetching(store, core.lifecycle, core.host, core.dispatcher, transfers)
    core.on_recovering.append(prefetching.recover)
    stacking = Stacking(store, core.lifecycle, core.readiness, core.host, stores, bases)
    core.readiness.make_base = stacking.begin
    core.on_recovering.append(stacking.recover)
    core.on_stopping.append(stacking.jobs.stop)
    core.on_started.append(spool.sweep)
    core.sending.settle_base = bases.settle
    core.on_stopping.append(prefetching.jobs.stop)
    mesh.reach.mesh.services.append(BundleDoor(mesh, transfers).add_to)
    homes = Homes(core.name, mesh.links, core.forwarding)
    core.operations.add(WorktreeOperations(core.finder, homes, stores, spool, bases, checkouts, transfers))
    return Worktrees(
        *(bases, prefetching, turns, Fetching(transfers), delivering, transfers, checkouts, stacking, stores, spool),
        Generations(stores, mesh.versions.knows_no_grants),
    )

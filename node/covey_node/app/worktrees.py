"""Wires worktrees into a node."""

from covey_node.api.grpc_bundles import BundleDoor
from covey_node.app import checks
from covey_node.app.core import Core
from covey_node.operations.homes import Homes
from covey_node.operations.worktrees import WorktreeOperations
from covey_node.worktrees.bases import Bases
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.delivery import Arrivals
from covey_node.worktrees.spool import Spool
from covey_node.worktrees.stores import Stores
from covey_node.worktrees.transfers import Transfers
from covey_node.worktrees.turns import WorktreeTurns


def install(core: Core) -> None:
    store, mesh = core.store, core.mesh
    stores, spool = Stores(core.home, lambda: core.settings.current.worktrees), Spool(core.home)
    transfers = Transfers(store.reader, mesh, core.origin, core.executor, stores, spool)
    checkouts = Checkouts(store, core.host, stores)
    bases = Bases(core.name, store.reader, core.ledger, core.dispatcher.active, stores, spool)
    arrivals = Arrivals(store, core.ledger, stores, transfers)
    turns = WorktreeTurns(store, stores, checkouts, transfers)
    spool.sweep()
    core.sending.settle_base = bases.settle
    core.around_turns.add(turns.around, first=True, skip_plain=True)
    core.turns.on_concluding.add(turns.concluding, skip_plain=True)
    core.origin.interceptors.append(arrivals.intercept)
    core.on_recovering.append(arrivals.recover)
    core.on_stopping.append(arrivals.jobs.stop)
    mesh.reach.mesh.services.append(BundleDoor(mesh.links, transfers).add_to)
    homes = Homes(core.name, mesh.links, core.forwarding)
    core.operations.add(WorktreeOperations(core.finder, homes, stores, spool, bases, checkouts, transfers))
    checks.install(core, transfers, checkouts)

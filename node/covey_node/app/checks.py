"""Wires acceptance checks into a node."""

from typing import NamedTuple

from covey_node.agents.roles import ROLES
from covey_node.app.core import Core
from covey_node.app.worktrees import Worktrees
from covey_node.checks import preparing, probing
from covey_node.checks.borrowing import Borrowing
from covey_node.checks.examiner import Examiner
from covey_node.checks.hosting import Hosting
from covey_node.checks.inquiry import Inquiry
from covey_node.checks.judge import Judge
from covey_node.checks.line import Line
from covey_node.checks.profiles import Profiles
from covey_node.checks.remote import RemoteChecks
from covey_node.checks.sealing import Sealing
from covey_node.checks.setups.shelf import Shelf
from covey_node.checks.sourcing import Sourcing
from covey_node.checks.trials import Trials
from covey_node.checks.venues import Venues
from covey_node.checks.workspace_heads import WorkspaceHeads
from covey_node.operations.checks import CheckOperations
from covey_node.operations.rechecking import Rechecking
from covey_node.operations.trying import Trying


class Checks(NamedTuple):
    sealing: Sealing
    judge: Judge
    remote: RemoteChecks
    trials: Trials
    profiles: Profiles


def install(core: Core, worktrees: Worktrees) -> Checks:
    store, live, transfers, checkouts = core.store, core.settings, worktrees.transfers, worktrees.checkouts
    worktrees.bases.settle_checks = Sourcing(store).settle
    worktrees.turns.set_up_for_checks = preparing.set_up
    profiles = Profiles(
        core.folders,
        lambda: live.current.task_acceptance,
        lambda: {*ROLES, *(worker.role for worker in core.workers.known_as(""))},
    )
    line = Line(core.host.clock, lambda: live.current.task_acceptance.concurrency)
    shelf = Shelf(core.host)
    examiner = Examiner(store, core.host, profiles, line, worktrees.stores, transfers, checkouts, shelf)
    inquiry = Inquiry(examiner)
    venues = Venues(store.reader, core.host, core.mesh, core.workers, transfers, examiner, inquiry, core.vouching.seals)
    links, stores = core.mesh.links, worktrees.stores
    Hosting(store.reader, core.host, links, core.vouching, core.executor, stores, transfers, examiner, inquiry)
    trials = Trials(core.name, core.host.clock, venues)
    borrowing = Borrowing(store, core.mesh, core.origin, core.executor, core.vouching, profiles, examiner, venues)
    judge = Judge(core.name, store.reader, profiles, examiner, venues, transfers, borrowing)
    core.occupancy.sources.append(line.uses)
    line.on_changed.append(core.changes.touch_everyone)
    profiles.announce()
    live.on_changed.append(profiles.announce)
    live.on_changed.append(line.admit)
    core.pruning.on_pruned.append(judge.forget)
    core.on_started.append(examiner.remove_leftovers)
    core.on_started.append(shelf.start)
    core.on_stopping.append(shelf.stop)
    core.node_probes.append(lambda: probing.probe(lambda: live.current.task_acceptance, profiles, examiner))
    core.operations.add(CheckOperations(store.reader, core.finder, examiner))
    core.operations.add(Trying(worktrees.bases, trials))
    core.operations.add(
        Rechecking(
            store.reader,
            core.arrears,
            core.finder,
            core.intake,
            core.mesh.links,
            core.origin,
            core.executor,
            profiles,
            examiner,
        )
    )
    remote = RemoteChecks(core.lifecycle, core.catalog, core.workers, profiles, core.mesh.versions.knows_no_grants)
    return Checks(Sealing(store, core.host, profiles, line, WorkspaceHeads(store)), judge, remote, trials, profiles)

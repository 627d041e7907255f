"""Wires the landing queues into a node."""

from functools import partial

from covey.errors import Unavailable
from covey.v1.worktree_pb2 import Checkout, PruneWorktreeRequest
from covey.words import CancelCause
from covey_node.app.checks import Checks
from covey_node.app.core import Core
from covey_node.app.worktrees import Worktrees
from covey_node.landing import attention, plans, records
from covey_node.landing.entering import Entering
from covey_node.landing.lander import Lander
from covey_node.landing.needs import Needs
from covey_node.landing.records import Records
from covey_node.landing.repairs import Repairs
from covey_node.landing.testing import Testing
from covey_node.landing.tidying import Tidying
from covey_node.landing.tips import Tips
from covey_node.operations.landings import LandingOperations
from covey_node.tasks.pruning import Expiry
from covey_node.users.callers import OWNER, Caller


def install(core: Core, worktrees: Worktrees, checks: Checks) -> Entering:
    store, stores, bases, ask = core.store, worktrees.stores, worktrees.bases, core.operations.ask
    kept = Records(core.changes, core.plan_endings.may_have_ended)
    entering = Entering(stores, kept, partial(core.stopping.stop, cause=CancelCause.ASKED))
    testing = Testing(core.catalog, stores, checks.profiles, checks.trials)
    lander = Lander(
        *(store, stores, core.shortages, kept, Needs(store, core.clock, kept, entering)),
        Repairs(store, stores, bases, core.intake, kept, core.vouching.seals),
        test=testing.objection,
        call_as_owner=partial(ask, Caller(OWNER, in_person=True)),
        is_current=core.mesh.directory.holders.is_current,
    )

    async def prune(scope: str, asked: PruneWorktreeRequest) -> Checkout:
        if asked.node != core.name and core.vouching.seals.home_of(scope) not in ("", core.name):
            raise Unavailable("only the user's home may prune on other nodes, and does so when it is linked")
        return await ask(Caller(scope, in_person=True), "PruneWorktree", asked, Checkout)

    tidying = Tidying(store, prune)
    operations = LandingOperations(
        store, core.clock, stores, worktrees.spool, bases, entering, Tips(store, stores, kept), lander, testing.covers
    )
    expiry = Expiry("landings", "ended_at", lambda: core.settings.current.tasks.keep_days, records.forget)
    checks.judge.is_to_land = entering.is_awaited
    worktrees.stacking.landed_as = records.landed_as
    kept.stir = lander.stir
    kept.on_ended += [tidying.ended, partial(core.pruning.expect, expiry)]
    core.operations.add(operations)
    core.operating_plans.cancel_landings = operations.cancel
    core.operating_plans.retry_landings = partial(plans.retry, kept, entering)
    core.plan_table.landings_of = plans.for_table
    core.overview.status_parts.append(attention.add_to_status)
    core.mesh.links.on_switched.append(lambda _: tidying.stir())
    core.pruning.expiries.append(expiry)
    core.pruning.keepers.append(entering.is_needed)
    core.pruning.on_pruned.append(entering.pruned)
    core.on_restored.append(entering.restored)
    core.on_started += [lander.start, tidying.start]
    core.on_stopping += [lander.stop, tidying.jobs.stop]
    return entering

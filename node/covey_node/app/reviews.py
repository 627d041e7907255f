"""Wires reviews and candidates into a node."""

from typing import NamedTuple

from covey_node.app.core import Core
from covey_node.app.worktrees import Worktrees
from covey_node.checks import verdicts
from covey_node.reviews import records, side_tasks
from covey_node.reviews.answers import Answers
from covey_node.reviews.choosing import Choosing
from covey_node.reviews.consent import Consenting
from covey_node.reviews.contests import Contests
from covey_node.reviews.records import Records
from covey_node.reviews.reviewers import Reviewers
from covey_node.reviews.side_tasks import SideTasks
from covey_node.reviews.stage import Reviewing
from covey_node.reviews.throwaways import Throwaways


class Reviews(NamedTuple):
    sides: SideTasks
    records: Records
    reviewing: Reviewing
    throwaways: Throwaways
    contests: Contests
    choosing: Choosing
    consenting: Consenting


def install(core: Core, worktrees: Worktrees) -> Reviews:
    store, life = core.store, core.lifecycle
    sides = SideTasks(store, core.intake, core.placement, core.stopping, core.changes)
    reviewers = Reviewers(store.reader, life, sides, worktrees.stores, worktrees.bases)
    kept = Records(life, sides)
    reviewing = Reviewing(sides, reviewers, kept, lambda: core.settings.current.tasks)
    throwaways = Throwaways(store, core.shortages, worktrees.checkouts, core.origin, core.executor, core.outbox)
    contests = Contests(life, core.intake, core.stages, kept, throwaways)
    choosing = Choosing(
        *(store.reader, life, core.stages, worktrees.stores, sides, contests, reviewers, kept),
        lambda: core.settings.current.tasks,
    )
    core.receiver.handlers["discard"] = throwaways.receive
    consenting = Consenting(kept, verdicts.answered)
    core.answer_review = Answers(core.stages, kept, reviewing, choosing, consenting).answer
    core.workers.on_changed.append(sides.workers_changed)
    core.family.attention_sources.append(records.attention)
    core.pruning.keepers.append(side_tasks.is_needed)
    core.pruning.on_pruned.append(side_tasks.release)
    core.on_recovering.append(throwaways.recover)
    core.on_stopping.append(throwaways.jobs.stop)
    return Reviews(sides, kept, reviewing, throwaways, contests, choosing, consenting)

"""All that happens to a task, in order: who is told at each moment, what wraps a turn, and which stages follow it.

`tasks/lifecycle.py` has the states and events. Every listener runs inside the transaction of the change. The lists are
the same on every node, and each entry sees for itself whether this node is the task's origin, its executor or both.
"""

from functools import partial

from covey_node.api.http.feeds import Feeds
from covey_node.app.checks import Checks
from covey_node.app.core import Core
from covey_node.app.handover import Handovers
from covey_node.app.memory import Memory
from covey_node.app.orders import OrderParts
from covey_node.app.placing import Placing
from covey_node.app.reviews import Reviews
from covey_node.app.telemetry import Telemetry
from covey_node.app.worktrees import Worktrees
from covey_node.checks import labels, preparing, remote
from covey_node.landing.entering import Entering
from covey_node.memory import entries
from covey_node.placing import repositories
from covey_node.reviews import records
from covey_node.tasks import attempts, inbox, plan_records
from covey_node.tasks.arrears import Chore
from covey_node.tasks.hooks import UnlessPlain
from covey_node.telemetry import task_log
from covey_node.watchers.watching import Watching
from covey_node.worktrees import bases, conflicts, generations


def wire(
    core: Core,
    placing: Placing,
    telemetry: Telemetry,
    feeds: Feeds,
    watching: Watching,
    orders: OrderParts,
    memory: Memory,
    worktrees: Worktrees,
    checks: Checks,
    reviews: Reviews,
    landing: Entering,
    handovers: Handovers,
) -> None:
    life, meters, spans = core.lifecycle, telemetry.meters, [telemetry.spans] if telemetry.spans else []

    # It is stored: at its origin, and again at an executor on another node. A refusal here stores nothing.
    life.accepted.are(
        handovers.handing.accepted,  # refuses an id that is at another origin
        UnlessPlain(inbox.accepted),
        UnlessPlain(core.family.accepted),
        core.placement.accepted,
        task_log.step,
        meters.task_accepted,
        *(span.accepted for span in spans),
        watching.accepted,
        UnlessPlain(worktrees.bases.accepted),  # names its branch
        UnlessPlain(worktrees.prefetching.accepted),
        UnlessPlain(reviews.records.accepted),  # notes who is to approve it
        UnlessPlain(reviews.contests.accepted),
        UnlessPlain(landing.accepted),  # takes its place in a landing queue
        feeds.moved,
    )

    # One for a role, labels or a shared name gets its place only when a worker has room, and may lose it until it acts.
    life.lined_up.are(watching.released, placing.matching.waits, core.lapse_news.released)
    life.placed.are(inbox.accepted, core.placement.accepted, reviews.contests.placed)
    life.vacated.are(
        core.dispatcher.ended,
        placing.room.left,
        worktrees.prefetching.ended,
        worktrees.checkouts.vacated,
        inbox.vacated,
        core.executor.vacated,
        core.changes.vacated,
        core.draining.task_ended,
    )

    # Its dependencies allow it to run. The first two add to the assignment, so they come before it is sent.
    life.released.are(
        UnlessPlain(checks.remote.bind),  # chooses the origin's profile
        UnlessPlain(watching.released),
        UnlessPlain(worktrees.prefetching.released),  # keeps it from its worker until its base is here
        UnlessPlain(reviews.contests.released),  # one that has candidates goes to no worker
        core.dispatcher.released,  # queues it for a worker here
        UnlessPlain(placing.room.moved),
        core.origin.released,  # or puts it in the outbox for a peer
        core.pauses.released,  # says so if that worker is paused
        core.lapse_news.released,  # and tells its user if that worker cannot work
        UnlessPlain(memory.free_time.task_released),
    )

    # A turn, from the outside in. What each has found is stored with the end of the turn, the innermost's first.
    core.around_turns.are(
        checks.sealing.around,  # chooses the profile here, and notes what the turn left for it
        UnlessPlain(preparing.around),  # tells a first turn of its repository's checks
        UnlessPlain(worktrees.turns.around),  # checks out before the turn, and commits after it
        task_log.naming_the_task,
        meters.around_turn,
        *(span.around_turn for span in spans),
        UnlessPlain(orders.conductor.around),  # a run of an order takes the place of the worker's turn
    )

    # Between an answer and the ending. Each stage opens once the one before has passed: see `tasks/stages.py`.
    core.stages.are(
        judging=(
            conflicts.Unresolved(),  # fails work that still has the markers which it was handed
            worktrees.fetching,  # at an origin that is to judge a peer's commit
            checks.judge,  # runs the profile
            reviews.consenting,  # at the origin: the user allows a change to old tests
            reviews.reviewing,  # at the origin: a worker or the user approves the commit
            core.verdicts,  # at that peer: waits for the result of those above
        ),
        tell_executor=core.verdicts.send,
        closing=(worktrees.delivering,),  # at the origin: puts a peer's branch in the user's repository
        choosing=(reviews.choosing, worktrees.delivering),
    )

    # At the origin: each corrects the executor's word on what is not the executor's to say, before it is copied.
    core.origin.vetting.are(
        worktrees.fetching.vet, UnlessPlain(records.vet), remote.vet, UnlessPlain(checks.remote.note_children)
    )

    # Its user or its parent wants it stopped, and whoever holds it is to end it.
    core.stopping.asked.are(
        core.dispatcher.stop_asked,
        core.origin.stop_asked,
        core.revoking.stop_asked,
        watching.stop_asked,
        core.stages.stop_asked,
        UnlessPlain(reviews.sides.stop_asked),
    )

    # Its ending is about to be stored, and then has been.
    life.ending.are(
        UnlessPlain(core.stages.ending), UnlessPlain(core.family.ending), labels.ending, UnlessPlain(records.ending)
    )
    life.ended.are(
        watching.ended,  # adds notices, so it comes before the handoff is made
        UnlessPlain(partial(inbox.ended, core.arrears)),  # the handoff, for the parent
        UnlessPlain(core.readiness.ended),  # dependents start, or fail
        UnlessPlain(core.family.attempt_changed),
        UnlessPlain(core.resuming.ended),  # whoever waits for it gets another turn
        UnlessPlain(landing.ended),  # its work is tested as merged, or left out: see `landing/lander.py`
        UnlessPlain(handovers.taking.ended),  # its branch is kept for the home that has handed it over
        core.plan_endings.task_ended,  # a plan's task may be plain
        core.pruning.ended,
        core.dispatcher.ended,
        UnlessPlain(placing.matching.left),
        core.draining.task_ended,
        task_log.ended,
        meters.task_ended,
        *(span.ended for span in spans),
        UnlessPlain(orders.runs.task_ended),
        UnlessPlain(entries.task_ended),
        UnlessPlain(worktrees.prefetching.ended),
        UnlessPlain(worktrees.stacking.ended),
        UnlessPlain(reviews.throwaways.ended),
        UnlessPlain(reviews.contests.ended),  # a candidate's verdict and cost; the losers' checkouts go
        UnlessPlain(reviews.choosing.candidate_ended),
    )

    # Its user moves it. An open attempt ends on the way, and only those hear of that who would hold on to it.
    core.moves.leaving.are(checks.remote.leaving, worktrees.generations.leaving)
    life.gave_way.are(
        core.dispatcher.ended,
        placing.matching.left,
        core.readiness.gave_way,
        core.draining.task_ended,
        task_log.ended,
        meters.task_ended,
        *(span.ended for span in spans),
        worktrees.stacking.ended,
    )
    life.arrived.are(checks.sealing.arrived, generations.arrived)

    # Another attempt.
    life.superseded.are(attempts.keep)
    life.reopened.are(
        UnlessPlain(core.family.attempt_changed),
        core.resuming.reopened,
        watching.reopened,
        UnlessPlain(core.retrying.reopened),  # what failed only because of it is retried too
        plan_records.reopened,
        bases.reopened,
        UnlessPlain(reviews.records.reopened),
        UnlessPlain(reviews.contests.reopened),
        UnlessPlain(landing.reopened),
        core.executor.send_report,  # of an attempt that keeps the answer
    )

    # At every change of its record, and at every change of its state.
    life.saved.are(
        UnlessPlain(core.readiness.upstreams.saved),
        core.changes.saved,  # wakes callers that wait
        core.executor.saved,  # tells an origin on another node
        UnlessPlain(orders.runs.task_saved),
    )
    life.moved.are(
        UnlessPlain(core.readiness.moved),
        UnlessPlain(core.placement.moved),
        UnlessPlain(placing.room.moved),
        UnlessPlain(repositories.moved),
        UnlessPlain(core.family.moved),
        UnlessPlain(reviews.records.side_moved),
        task_log.step,
        UnlessPlain(memory.closing_turns.task_moved),
        UnlessPlain(memory.free_time.task_moved),
        feeds.moved,
    )

    # What a listener above owes to any number of other tasks is done after it, in steps: see `tasks/arrears.py`.
    core.arrears.chores = {
        Chore.STOP_CHILDREN: core.stopping.stop_children,
        Chore.STOP_DROPPED: core.plans.stop_dropped,
        Chore.STOP_PLAN: core.plans.stop_cancelled,
        Chore.USER_REMOVED: core.removing.stop_users_tasks,
        Chore.PEER_REMOVED: core.removing.end_peers_tasks,
        Chore.GRANTS_REVOKED: core.revoking.stop_granted,
        Chore.DEPENDENTS: core.readiness.advance_dependents,
        Chore.SLOTS: core.readiness.fill_slots,
        Chore.WAITERS: core.resuming.tell_waiters,
        Chore.MADE_GOOD: core.resuming.make_good_the_rest,
        Chore.FOLLOWED: watching.finish_followed,
        Chore.ORPHANS: inbox.orphan_the_rest,
        Chore.PLAN_ACCEPTED: core.plans.release_accepted,
        Chore.RETRY_CHOSEN: core.retrying.retry_chosen,
        Chore.REVIVE: core.retrying.revive_dependents,
        Chore.PEER_FORGOT: core.resyncing.ask_again,
        Chore.PAUSE_CHANGED: core.pauses.tell_queue,
        Chore.DISCARD_MESSAGES: core.outbox.discard,
    }

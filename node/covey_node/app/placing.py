"""Wires late placement into a node."""

from typing import NamedTuple

from covey_node.app.core import Core
from covey_node.placing import repositories
from covey_node.placing.handing_back import HandingBack, TakingBack
from covey_node.placing.lines import Lines
from covey_node.placing.matching import Matching
from covey_node.placing.offering import Offering
from covey_node.placing.offers import Offers
from covey_node.placing.prospects import Prospects
from covey_node.placing.room import Room
from covey_node.store.transaction import Tx
from covey_node.users.roster import Removals


class Placing(NamedTuple):
    matching: Matching
    room: Room
    offering: Offering
    prospects: Prospects


def install(core: Core) -> Placing:
    store, clock, links, life, outbox = core.store, core.clock, core.mesh.links, core.lifecycle, core.outbox
    lines, room = Lines(), Room(core.catalog, core.dispatcher, core.shortages)
    offering = Offering(store, clock, links, core.catalog, core.dispatcher, room)
    offers = Offers(core.name, store, clock, links, core.workers, offering)
    prospects = Prospects(core.name, lines, core.workers, core.placement, core.mesh.versions, offers)
    matching = Matching(
        core.name, store, clock, core.readiness, core.arrears.halted, lines, prospects, offers, offering
    )
    taking = TakingBack(store, links, life, core.readiness, core.stopping, core.origin, outbox)
    handing = HandingBack(
        *(links, life, core.catalog, core.dispatcher, core.setbacks, room, offering, core.executor, outbox, taking),
        forget=core.pruning.forget,
    )
    # The first sweep comes before a task would fail for a worker that is gone, and the second sees who lost a slot.
    at = store.before_commit.index(core.dispatcher.start_turns)
    store.before_commit[at : at + 1] = [handing.sweep, matching.match, core.dispatcher.start_turns, handing.sweep]
    core.receiver.handlers["hand_back"] = taking.receive
    core.confirming.admit, core.confirming.kept = handing.admit, handing.awaits_confirming
    core.placement.is_in_line, core.finder.in_line = lines.has_any, prospects.shown
    core.sending.placed_if_free = matching.placed_if_free
    core.lapse_news.awaited, core.lapse_news.in_line = prospects.awaited, lines.by_scope
    core.overview.stranded = prospects.stranded
    core.workers.on_changed.append(matching.workers_changed)
    core.mesh.directory.on_removed.append(_forget_removed)
    core.on_restored.insert(0, taking.restored)
    core.on_recovering += [lines.load, handing.recover, taking.recover, lambda _: matching.workers_changed()]
    core.on_stopping.append(offers.jobs.stop)
    return Placing(matching, room, offering, prospects)


def _forget_removed(tx: Tx, removals: Removals) -> None:
    for peer in removals.members:
        repositories.forget(tx, peer)

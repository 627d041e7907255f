"""Wires memory, standing notes, closing turns and free time."""

from typing import NamedTuple

from covey.words import Upkeep
from covey_node.agents.roles import DELEGATING
from covey_node.app.core import Core
from covey_node.app.placing import Placing
from covey_node.memory import closing, entries, notes
from covey_node.memory.free_time import FreeTime
from covey_node.memory.upkeep import UpkeepTurns
from covey_node.operations.draining import counted
from covey_node.operations.memory import Remembering
from covey_node.operations.tools import remembering
from covey_node.store.transaction import Tx
from covey_node.tasks import kinds
from covey_node.tasks.kinds import Trait
from covey_node.users.roster import Removals
from covey_node.workers.turn import ActiveTurn


class Memory(NamedTuple):
    closing_turns: closing.ClosingTurns
    free_time: FreeTime


def install(core: Core, placing: Placing) -> Memory:
    store, lifecycle, directory = core.store, core.lifecycle, core.mesh.directory
    core.operations.add(Remembering(store, core.finder, core.catalog, core.dispatcher.active))
    core.tools.add(*remembering.TOOLS)
    core.tools.filters.append(_fits_the_turn)
    core.host.instruction_sources.append(lambda turn: notes.as_instructions(store.reader, turn.row))
    core.draining.residents["memories"] = counted("FROM memories")
    core.draining.residents["standing_notes"] = counted("FROM standing_notes WHERE text != ''")
    directory.on_removed.append(_forget_removed)

    upkeep = UpkeepTurns(core.name, core.intake, lifecycle)
    closing_turns = closing.ClosingTurns(store, core.catalog, core.dispatcher, upkeep)
    free_time = FreeTime(store, core.clock, core.catalog, directory, core.dispatcher, core.stopping, upkeep)

    placing.offering.on_unused.append(lambda: store.post(closing_turns.start_owed))
    core.settings.on_changed.append(free_time.settings_changed)

    async def start() -> None:
        # The dispatcher reads its queues in its first commit, and until then every worker looks idle.
        await store.write_until_stored(lambda _: None)
        store.post(closing_turns.start_owed)
        free_time.settings_changed()

    core.on_started.append(start)
    return Memory(closing_turns, free_time)


def _fits_the_turn(turn: ActiveTurn, tool_name: str) -> bool:
    if turn.row.task.kind == Upkeep.CLOSING:
        return any(tool.name == tool_name for tool in remembering.TOOLS)
    return kinds.has(turn.row.task, Trait.MAY_DELEGATE) or tool_name not in DELEGATING


def _forget_removed(tx: Tx, removals: Removals) -> None:
    for scope in (*removals.users, *removals.owners):
        for remove_all in (entries.remove_all, notes.remove_all, closing.remove_all):
            remove_all(tx, scope)

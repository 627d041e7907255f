"""Wires memory, standing notes, closing turns and free time."""

from covey.words import UPKEEP, Upkeep
from covey_node.agents.roles import DELEGATING
from covey_node.app.core import Core
from covey_node.memory import closing, entries, notes
from covey_node.memory.free_time import FreeTime
from covey_node.memory.upkeep import UpkeepTurns
from covey_node.operations.draining import counted
from covey_node.operations.memory import Remembering
from covey_node.operations.tools import remembering
from covey_node.store.transaction import Tx
from covey_node.users.callers import OWNER, acting_user
from covey_node.users.roster import Removals
from covey_node.workers.turn import ActiveTurn


def install(core: Core) -> None:
    store, ledger, directory = core.store, core.ledger, core.mesh.directory
    core.operations.add(Remembering(store, core.finder, core.catalog, core.dispatcher.active))
    core.tools.add(*remembering.TOOLS)
    core.tools.filters.append(_fits_the_turn)
    core.host.instruction_sources.append(lambda turn: notes.as_instructions(store.reader, turn.row))
    ledger.on_ended.add(entries.task_ended)
    core.draining.residents["memories"] = counted("FROM memories")
    core.draining.residents["standing_notes"] = counted("FROM standing_notes WHERE text != ''")
    directory.on_removed.append(_forget_removed)

    upkeep = UpkeepTurns(core.name, core.intake, ledger)
    closing_turns = closing.ClosingTurns(store, core.catalog, core.dispatcher, upkeep)
    free_time = FreeTime(store, core.clock, core.catalog, directory, core.dispatcher, core.stopping, upkeep)

    def listen_if_needed() -> None:
        workers = core.settings.current.workers.values()
        ledger.on_moved.switch(closing_turns.task_moved, on=any(worker.closing_turn for worker in workers))
        ledger.on_moved.switch(free_time.task_moved, on=any(worker.free_time.turns_per_day for worker in workers))

    listen_if_needed()
    ledger.on_released.add(free_time.task_released)
    core.settings.on_changed.append(listen_if_needed)
    core.settings.on_changed.append(free_time.settings_changed)

    async def start() -> None:
        # The dispatcher reads its queues in its first commit, and until then every worker looks idle.
        await store.write_until_stored(lambda _: None)
        store.post(closing_turns.start_owed)
        free_time.settings_changed()

    core.on_started.append(start)


def _fits_the_turn(turn: ActiveTurn, tool_name: str) -> bool:
    if turn.row.task.kind == Upkeep.CLOSING:
        return any(tool.name == tool_name for tool in remembering.TOOLS)
    return turn.row.task.kind not in UPKEEP or tool_name not in DELEGATING


def _forget_removed(tx: Tx, removals: Removals) -> None:
    """Whoever gets the name next is another person."""
    for scope in (*removals.users, *(acting_user(OWNER, member) for member in removals.members)):
        for remove_all in (entries.remove_all, notes.remove_all, closing.remove_all):
            remove_all(tx, scope)

"""Adds the agents' tool set."""

from covey_node.agents import roles
from covey_node.app.core import Core
from covey_node.operations.tools import delegating, items, looking, waiting


def install(core: Core) -> None:
    core.tools.add(
        *(looking.list_peers, looking.list_workers, delegating.delegate, looking.task_status, looking.read_report),
        *(delegating.follow_up, delegating.retry_task, delegating.stop_task),
        *(waiting.ask_to_be_resumed, waiting.wait_here),
        *(items.list_items, items.add_item, items.claim_item, items.update_item),
    )
    core.tools.filters.append(lambda turn, name: roles.allows(turn.settings, name))
    core.host.tool_sources.append(core.tools.for_turn)
    core.operations.add(core.tools)

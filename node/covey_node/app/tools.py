"""Adds the agents' tool set."""

from typing import TYPE_CHECKING

from covey_node.agents import roles
from covey_node.app.core import Core
from covey_node.operations.tools import delegating, items, looking, waiting

if TYPE_CHECKING:
    from aiohttp import web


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
    core.http.routes.append(lambda: _routes(core))


def _routes(core: Core) -> "list[web.RouteDef]":
    from covey_node.api.mcp_http import McpDoor

    return McpDoor(core.operations).routes()

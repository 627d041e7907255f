"""`covey mcp`: the tool set over standard input and output."""

import asyncio

import click
from mcp.server.stdio import stdio_server

from covey_node.api.mcp_server import tool_server
from covey_node.cli.kit import Command, open_client

# Long enough for a restart of the node, and short enough that the agent still listens for the refusal.
_RECONNECT_TIMEOUT_S = 12


@click.command(cls=Command)
def command() -> None:
    """Give an agent Covey's tools, as an MCP server on standard input and output.

    Name `covey mcp` as a server in the agent's settings. It acts by COVEY_CREDENTIAL if that is set, and
    otherwise as the node's owner.
    """
    asyncio.run(_serve())


async def _serve() -> None:
    client = open_client(_RECONNECT_TIMEOUT_S)
    server = tool_server(client.call, client.worktrees)
    async with client, stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())

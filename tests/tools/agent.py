"""Agents for tests: the official MCP client on each transport, and a worker that calls the tools of its turn."""

import contextlib
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import covey
from covey.v1.tool_pb2 import CallToolRequest, ToolAnswer


def over_stdio(node, *, env=None, cwd=None, mode="auto"):
    arguments = ["-m", "covey_node", "mcp", "--home", str(node.home)]
    return Client(StdioServerParameters(command=sys.executable, args=arguments, env=env, cwd=cwd), mode=mode)


@contextlib.asynccontextmanager
async def over_http(node, token, *, mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"http://{node.listen['http']}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def said(agent, name, /, **arguments):
    result = await agent.call_tool(name, arguments)
    assert not result.is_error, result.content[0].text
    return result.content[0].text


async def attempt(client, name, /, *, call_id="", **arguments):
    """Calls a tool as the bridges do."""
    request = CallToolRequest(name=name, arguments_json=json.dumps(arguments), call_id=call_id)
    return await client.call("CallTool", request, ToolAnswer)


async def use(client, name, /, **arguments):
    answer = await attempt(client, name, **arguments)
    assert not answer.error, answer.text
    return json.loads(answer.text) if answer.text.startswith("{") else answer.text


@contextlib.asynccontextmanager
async def turn_of(client, worker):
    """A client with the credential of a turn of a `script` worker, which stays awake for the block."""
    task = await client.send(worker, "await turn.write(turn.credential)\nawait asyncio.Event().wait()")
    async with covey.Client(credential=(await client.output_page(task.task_id, wait=True)).text) as turn:
        yield turn
    await client.cancel(task.task_id)
    await client.wait(task.task_id)

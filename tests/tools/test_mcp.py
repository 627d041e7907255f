"""The official MCP client, on both transports and in both eras of the protocol."""

import asyncio
import json

import httpx2
import pytest
from mcp import MCPError, types

from covey.limits import MAX_EVIDENCE_BYTES
from tests.cluster import SH, free_address, python_worker, until_task
from tests.tools.agent import over_http, over_stdio, said

LEND_CREDENTIAL = """
await turn.write(turn.credential + "\\n")
await asyncio.Event().wait()
"""


@pytest.fixture(scope="module")
def node(shared_cluster):
    workers = {"sh": SH, "lead": python_worker("script", orchestrator=True)}
    return shared_cluster.node(listen={"http": free_address()}, workers=workers)


@pytest.fixture(scope="module")
def users(node):
    with node.blocking() as owner:
        return {name: owner.add_user(name) for name in ("ann", "bob")}


@pytest.mark.parametrize(("transport", "mode"), [("stdio", "legacy"), ("http", "auto"), ("http", "legacy")])
async def test_an_outside_agent_delegates_waits_reads_and_remembers(node, users, transport, mode):
    ann = users["ann"]
    opened = (
        over_http(node, ann.token, mode=mode)
        if transport == "http"
        else over_stdio(node, env={"COVEY_CREDENTIAL": ann.credential}, mode=mode)
    )
    async with opened as agent, node.client(ann) as covey:
        tools = {tool.name: tool for tool in (await agent.list_tools()).tools}
        assert tools["task_status"].annotations.read_only_hint and not tools["delegate"].annotations.read_only_hint
        assert "sh@a" in await said(agent, "list_workers")

        sent = json.loads(await said(agent, "delegate", worker="sh", prompt="echo grüße 世界", user="bob"))
        assert "Summary: grüße 世界" in await said(agent, "wait_for_tasks", task_ids=[sent["task_id"]])
        assert (await said(agent, "read_report", task_id=sent["task_id"])).endswith("\n\ngrüße 世界\n")
        assert (await covey.get(sent["task_id"])).user == "ann"

        await said(agent, "remember", text=f"the word is {transport}{mode}")
        assert f"the word is {transport}{mode}" in await said(agent, "recall", query=f"{transport}{mode}")

        refused = await agent.call_tool("delegate", {"worker": "no-one", "prompt": "x"})
        assert refused.is_error and refused.content[0].text.startswith("unknown_worker: ")
        with pytest.raises(MCPError, match="no tool 'nothing'") as unknown:
            await agent.call_tool("nothing", {})
        assert unknown.value.code == types.INVALID_PARAMS


async def test_another_users_task_does_not_exist(node, users):
    async with over_http(node, users["ann"].token) as ann, over_http(node, users["bob"].token) as bob:
        unknown = await bob.call_tool("read_report", {"task_id": "private"})
        await said(ann, "delegate", worker="sh", prompt="echo secret", task_id="private")
        answer = await bob.call_tool("read_report", {"task_id": "private", "user": "ann", "acting_user": "ann"})
        assert answer.is_error and answer.content == unknown.content
        assert json.loads(await said(bob, "task_status")) == {"tasks": []}


async def test_http_refuses_a_missing_token_and_malformed_requests_with_4xx(node, users):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    signed = accept | {"Authorization": f"Bearer {users['ann'].token}"}
    async with httpx2.AsyncClient(base_url=f"http://{node.listen['http']}", timeout=60, trust_env=False) as http:
        for headers in (accept, accept | {"Authorization": "Bearer wrong"}):
            assert (await http.post("/mcp", json=listing, headers=headers)).status_code == 401
        assert (await http.post("/mcp/", json=listing, headers=signed)).json()["result"]["tools"]
        assert (await http.get("/mcp", headers=signed)).status_code == 405
        for body in (b"", b"{", b"\xff\xfe", b"[]", b'{"jsonrpc": "2.0"}', b"[" * 10_000):
            assert (await http.post("/mcp", content=body, headers=signed)).status_code == 400, body[:20]
        assert (await http.post("/mcp", content=b"[" * 100_000, headers=signed)).status_code == 413
        assert "4 MiB" in (await http.post("/mcp", content=b" " * (2**22 + 1), headers=signed)).text


async def test_http_takes_the_most_values_that_a_tool_can(node, users):
    evidence = {"type": "artifact", "passed": [True] * (MAX_EVIDENCE_BYTES // 4)}
    async with over_http(node, users["ann"].token) as ann:
        answer = await ann.call_tool("watcher_done", {"id": "unknown", "evidence": evidence})
    assert "not_found" in answer.content[0].text


async def test_a_turns_credential_gives_that_workers_tools_until_the_turn_ends(node):
    async with node.client() as covey:
        await covey.send("lead", LEND_CREDENTIAL, task_id="lender")
        credential = (await covey.output_page("lender", wait=True)).text.strip()
        async with over_stdio(node, env={"COVEY_CREDENTIAL": credential}) as agent:
            names = {tool.name for tool in (await agent.list_tools()).tools}
            assert "delegate" in names and not names & {"add_item", "remember"}
            with pytest.raises(MCPError, match="no tool 'add_item'"):
                await agent.call_tool("add_item", {"title": "x"})

            await said(agent, "delegate", worker="sh", prompt="true", task_id="lent-child")
            assert (await covey.get("lent-child")).parent_id == "lender"
            assert "End your turn" in await said(agent, "wait_for_tasks", task_ids=["lent-child"])

            await covey.cancel("lender")
            await until_task(covey, "lender", "cancelled")
            late = await agent.call_tool("delegate", {"worker": "sh", "prompt": "true"})
            assert late.is_error and late.content[0].text.startswith("unauthenticated: ")


async def test_the_stdio_server_says_when_its_node_is_down_and_goes_on_when_it_is_back(cluster):
    node = cluster.node(workers={"sh": SH})
    node.kill()
    async with over_stdio(node) as agent:
        with pytest.raises(MCPError, match="covey serve"):
            await agent.list_tools()
        await asyncio.to_thread(node.start)
        assert "sh@a" in await said(agent, "list_workers")

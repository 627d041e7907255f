"""What really goes to a model's server."""

import re

import httpx2
import pytest
from pydantic_ai import messages as ai

from covey_node.agents.model import settings
from covey_node.agents.model.endpoint import Endpoint, Question
from covey_node.workers.turn import Tool
from tests.scripted_model import call

BOTH_WIRES = pytest.mark.parametrize("provider", ["openai", "anthropic"])


@pytest.fixture
def asking(server, tmp_path):
    async def ask(provider, *history, answer="Yes.", tools=(), base_url=server.url):
        server.script(answer, when=str(tmp_path))
        named = settings.ModelSettings(provider=provider, model="claude-sonnet-5-5", base_url=base_url)
        endpoint = Endpoint("m", named, "own-key")
        question = Question("", [ai.ModelRequest([ai.UserPromptPart(str(tmp_path))]), *history], tools)
        try:
            return await endpoint.request(question, _ignore), server.asked(str(tmp_path))[-1]
        finally:
            await endpoint.close()

    return ask


async def _ignore(_):
    pass


def answered(response):
    return [
        response,
        *(ai.ModelRequest([ai.ToolReturnPart(c.tool_name, "ok", c.tool_call_id)]) for c in response.tool_calls),
    ]


@BOTH_WIRES
async def test_headers_that_the_environment_holds_for_another_server_are_not_sent(asking, provider, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", "Authorization: Bearer private\nX-Gateway: private")
    _, request = await asking(provider)
    assert "private" not in str(request.headers) and request.headers["authorization"] == "Bearer own-key"


@BOTH_WIRES
async def test_a_history_that_another_server_began_is_sent_in_a_form_that_providers_take(asking, provider):
    ids = ["functions.read_file:0", "call_0", "call_0", "x" * 70]
    theirs = [ai.ModelResponse([ai.TextPart("\n\n"), ai.ToolCallPart("functions.read", "{}", each)]) for each in ids]
    _, request = await asking(provider, *(message for response in theirs for message in answered(response)))
    sent = re.findall(r'"(?:tool_call_id|tool_use_id)": "(.*?)"', request.text)
    assert len(set(sent)) == 4 and all(re.fullmatch("[a-z0-9]{9}", each) for each in sent)
    assert "functions.read" not in request.text and r"\n\n" not in request.text


@BOTH_WIRES
async def test_a_server_gets_its_own_call_ids_back(asking, provider):
    response, _ = await asking(provider, answer=call("read_file"))
    _, request = await asking(provider, *answered(response))
    assert response.tool_calls[0].tool_call_id in request.text


async def test_an_agents_requests_to_anthropic_itself_ask_for_caching(asking, server, monkeypatch):
    monkeypatch.setitem(settings._HOSTED, "anthropic", server.url)
    tools = [Tool("look", "Looks.", {"type": "object", "properties": {}}, _ignore)]
    asked = [
        await asking("anthropic", **how)
        for how in ({"tools": tools, "base_url": ""}, {"tools": tools}, {"base_url": ""})
    ]
    assert ["cache_control" in str(request.body) for _, request in asked] == [True, False, False]


@BOTH_WIRES
async def test_connecting_has_a_shorter_limit_than_answering(asking, provider, monkeypatch):
    limits, send = [], httpx2.AsyncClient.send

    def watched(client, request, **options):
        limits.append(request.extensions["timeout"])
        return send(client, request, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "send", watched)
    await asking(provider)
    assert [(limit["connect"], limit["read"]) for limit in limits] == [(10, 600)]

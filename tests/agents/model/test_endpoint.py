"""What really goes to a model's server."""

import re

import httpx2
import pytest
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelHTTPError

from covey_node.agents.model import settings
from covey_node.agents.model.endpoint import Endpoint, Question
from covey_node.workers.turn import Tool
from tests.scripted_model import Error, Reply, call

EACH_API = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
NEEDS_RESPONSES = Error(400, "Function tools with reasoning_effort are not supported here. Please use /v1/responses.")


@pytest.fixture
def asking(server, tmp_path):
    async def ask(api, *history, answer="Yes.", refusals=(), tools=(), **given):
        server.script(*refusals, answer, when=str(tmp_path))
        wire = {"provider": api} if api == "anthropic" else {"api": api}
        named = settings.ModelSettings(**{"model": "claude-sonnet-5-5", "base_url": server.url} | wire | given)
        endpoint = Endpoint("m", named, "own-key")
        question = Question("", [ai.ModelRequest([ai.UserPromptPart(str(tmp_path))]), *history], tools)
        try:
            return await endpoint.request(question, _ignore), server.asked(str(tmp_path))[-1]
        finally:
            await endpoint.close()

    ask.paths = lambda: [request.path.rpartition("/")[2] for request in server.asked(str(tmp_path))]
    return ask


async def _ignore(_):
    pass


TOOLS = [Tool("look", "Looks.", {"type": "object", "properties": {}}, _ignore)]


def answered(response):
    return [
        response,
        *(ai.ModelRequest([ai.ToolReturnPart(c.tool_name, "ok", c.tool_call_id)]) for c in response.tool_calls),
    ]


@EACH_API
async def test_headers_that_the_environment_holds_for_another_server_are_not_sent(asking, api, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "Authorization: Bearer private\nX-Gateway: private")
    _, request = await asking(api)
    assert "private" not in str(request.headers) and request.headers["authorization"] == "Bearer own-key"


@EACH_API
async def test_a_history_that_another_server_began_is_sent_in_a_form_that_providers_take(asking, api):
    ids = ["functions.read_file:0", "call_0", "call_0", "x" * 70]
    theirs = [ai.ModelResponse([ai.TextPart("\n\n"), ai.ToolCallPart("functions.read", "{}", each)]) for each in ids]
    _, request = await asking(api, *(message for response in theirs for message in answered(response)))
    sent = re.findall(r'"(?:tool_call_id|tool_use_id)": "(.*?)"', request.text)
    assert len(set(sent)) == 4 and all(re.fullmatch("[a-z0-9]{9}", each) for each in sent)
    assert "functions.read" not in request.text and r"\n\n" not in request.text


@EACH_API
async def test_a_server_gets_its_own_call_ids_back(asking, api):
    response, _ = await asking(api, answer=call("read_file"))
    _, request = await asking(api, *answered(response))
    assert response.tool_calls[0].tool_call_id in request.text


async def test_an_agents_requests_to_anthropic_itself_ask_for_caching(asking, server, monkeypatch):
    monkeypatch.setitem(settings._HOSTED, "anthropic", server.url)
    asked = [
        await asking("anthropic", **how)
        for how in ({"tools": TOOLS, "base_url": ""}, {"tools": TOOLS}, {"base_url": ""})
    ]
    assert ["cache_control" in str(request.body) for _, request in asked] == [True, False, False]


@EACH_API
async def test_connecting_has_a_shorter_limit_than_answering(asking, api, monkeypatch):
    limits, send = [], httpx2.AsyncClient.send

    def watched(client, request, **options):
        limits.append(request.extensions["timeout"])
        return send(client, request, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "send", watched)
    await asking(api)
    assert [(limit["connect"], limit["read"]) for limit in limits] == [(10, 600)]


@pytest.mark.parametrize(
    ("given", "refusals", "paths"),
    [
        ({"model": "any-new-model", "base_url": ""}, [], ["responses"]),
        (
            {"model": "gpt-4o-search", "base_url": ""},
            [Error(400, "Not for the Responses API")],
            ["responses", "completions"],
        ),
        ({"model": "qwen3:8b"}, [], ["completions"]),
        ({"model": "gpt-6-sol"}, [], ["responses"]),
        ({"model": "gpt-6-sol"}, [Error(404, "no such path")], ["responses", "completions"]),
        ({"model": "a-gateways-alias"}, [NEEDS_RESPONSES], ["completions", "responses"]),
    ],
)
async def test_tools_go_through_the_api_that_takes_them(asking, server, monkeypatch, given, refusals, paths):
    monkeypatch.setitem(settings._HOSTED, "openai", server.url)
    response, request = await asking(None, answer=call("look"), refusals=refusals, tools=TOOLS, **given)
    assert (asking.paths(), request.tools, response.tool_calls[0].tool_name) == (paths, ["look"], "look")
    assert request.body.get("store") is (False if paths[-1] == "responses" else None)


@pytest.mark.parametrize(("api", "refusal"), [("chat", NEEDS_RESPONSES), (None, Error(404, "no such model"))])
async def test_no_other_api_is_tried_against_the_settings_or_without_a_cause(asking, api, refusal):
    with pytest.raises(ModelHTTPError):
        await asking(api, refusals=[refusal])
    assert asking.paths() == ["completions"]


@pytest.mark.parametrize(
    ("url", "own"),
    [
        ("https://eu.api.openai.com/v1", True),
        ("https://api.openai.com.example/v1", False),
        ("http://a/api.openai.com", False),
    ],
)
def test_openai_is_known_by_its_host(url, own):
    assert settings.ModelSettings(base_url=url).at_openai == own


@pytest.mark.parametrize(("first", "then"), [("chat", "responses"), ("responses", "chat")])
async def test_a_session_goes_on_through_the_other_api(asking, first, then):
    response, _ = await asking(first, answer=Reply("Looking.", [("look", {})]), model="gpt-6-sol")
    _, request = await asking(
        then, *answered(response), ai.ModelRequest([ai.UserPromptPart("Go on.")]), model="gpt-6-sol"
    )
    assert request.tool_results == ["ok"] and "Looking." in request.text
    assert not re.search(r'"(msg|fc)_', request.text)


async def test_sealed_reasoning_goes_back_within_its_turn_and_no_further(asking):
    response, first = await asking("responses", answer=call("look"), model="gpt-6-sol")
    response.parts = [ai.ThinkingPart("", id="rs_1", signature="SEALED", provider_name="openai"), *response.parts]
    _, within = await asking("responses", *answered(response), model="gpt-6-sol")
    _, later = await asking(
        "responses", *answered(response), ai.ModelRequest([ai.UserPromptPart("Next.")]), model="gpt-6-sol"
    )
    assert first.body["include"] == ["reasoning.encrypted_content"]
    assert "SEALED" in within.text and not re.search("SEALED|rs_1|fc_", later.text)

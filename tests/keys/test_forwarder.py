"""The forwarder's rules, against a provider on loopback."""

import asyncio
import gzip
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from covey_node.keys.forwarder import MAX_CONNECTIONS, serving
from covey_node.keys.loans import Loan
from covey_node.keys.providers import PROVIDERS
from tests.presets.accounts import certificates

KEY = "sk-the/real-key"


@pytest.fixture
async def provider(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    async def echo(request):
        return web.Response(body=await request.read())

    async def handle(request):
        found.calls.append(request)
        return await found.answer(request)

    found = SimpleNamespace(calls=[], answer=echo)
    found.server = web.Server(handle, handler_cancellation=True, auto_decompress=False)
    listener = await asyncio.get_running_loop().create_server(found.server, "127.0.0.1", 0)
    found.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield found
    listener.close()
    await found.server.shutdown(0.01)


def lend(forwarder, url, provider="anthropic"):
    loan = Loan({}, {})
    forwarder.routes = loan.routes
    return loan.stand_in(KEY, PROVIDERS[provider], url)


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
async def turn(provider, http):
    async with serving({}) as forwarder:
        stand_in = lend(forwarder, f"{provider.url}/base/")

        def call(path="/v1/messages", headers=None, **more):
            headers = {"x-api-key": stand_in} if headers is None else headers
            return http.post(forwarder.url + path, headers=headers, allow_redirects=False, **more)

        yield SimpleNamespace(stand_in=stand_in, call=call, port=int(forwarder.url.rpartition(":")[2]))


async def test_the_key_goes_in_the_providers_header_alone_and_the_rest_of_the_call_as_it_was(provider, turn):
    body = gzip.compress(turn.stand_in.encode())
    steering = {"host": "other.invalid", "x-forwarded-host": "other.invalid", "range": "bytes=0-5"}
    headers = {"authorization": f"Bearer {turn.stand_in}", "anthropic-beta": turn.stand_in, "content-encoding": "gzip"}
    async with turn.call("/v1/messages?beta=true", headers | steering, data=body) as answer:
        assert await answer.read() == body
    (call,) = provider.calls
    assert (call.raw_path, call.content_length) == ("/base/v1/messages?beta=true", len(body))
    assert (call.headers["authorization"], call.headers["anthropic-beta"]) == (f"Bearer {KEY}", turn.stand_in)
    assert "other.invalid" not in str(call.headers) and "range" not in call.headers


async def test_a_call_without_this_turns_stand_in_in_the_right_header_goes_nowhere(provider, turn):
    async with serving({}) as another:
        for headers in ({}, {"x-api-key": lend(another, provider.url)}, {"x-goog-api-key": turn.stand_in}):
            async with turn.call(headers=headers) as answer:
                assert answer.status == 401
    assert not provider.calls


@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/models/../../../admin",
        "POST /v1/models/%2e%2e/admin",
        "POST /v1/models/x/..;/admin",
        "POST /v1/models/x\\..\\admin",
        "POST //{provider}/v1/messages",
        "POST http://{provider}/v1/messages",
        "CONNECT {provider}",
        "POST /api/oauth/claude_cli/create_api_key",
        "GET /v1/files",
        "GET /v1/chat/completions",
        "DELETE /v1/models/tuned",
        "TRACE /v1/messages",
    ],
)
async def test_a_stand_in_is_good_for_model_calls_under_its_base_url_only(provider, turn, line):
    reader, writer = await asyncio.open_connection("127.0.0.1", turn.port)
    line = line.format(provider=provider.url.removeprefix("http://"))
    writer.write(f"{line} HTTP/1.1\r\nhost: x\r\nx-api-key: {turn.stand_in}\r\n\r\n".encode())
    assert b" 403 " in await reader.readline() and not provider.calls
    writer.close()


async def test_a_redirect_is_not_followed(provider, turn):
    async def redirect(_):
        return web.Response(status=307, headers={"location": f"{provider.url}/elsewhere?key={KEY}"})

    provider.answer = redirect
    async with turn.call() as answer:
        assert answer.status == 307 and KEY not in answer.headers["location"] and len(provider.calls) == 1


@pytest.mark.parametrize("spelling", [KEY, KEY.replace("/", "\\/"), KEY.replace("/", "%2F")])
async def test_an_answer_streams_and_a_key_in_it_is_removed_also_across_pieces(provider, turn, spelling):
    seen = asyncio.Event()

    async def stream(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(f"é\n{spelling[:9]}".encode())
        await seen.wait()
        await response.write(f"{spelling[9:]} sk-".encode())
        return response

    provider.answer = stream
    async with turn.call() as answer:
        assert await answer.content.readline() == "é\n".encode()
        seen.set()
        assert await answer.read() == b"[key removed] sk-"


@pytest.mark.parametrize(("packing", "shown"), [("gzip", "[key removed]"), ("compress", "packed its answer")])
async def test_a_key_cannot_pass_in_a_packed_answer(provider, turn, packing, shown):
    async def packed(_):
        return web.Response(body=gzip.compress(KEY.encode()), headers={"content-encoding": packing})

    provider.answer = packed
    async with turn.call() as answer:
        assert shown in await answer.text()


async def test_an_answer_that_breaks_off_does_not_look_whole(provider, turn):
    async def broken(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    provider.answer = broken
    with pytest.raises(aiohttp.ClientPayloadError):
        async with turn.call() as answer:
            await answer.read()


async def test_a_request_streams_and_ends_with_its_turn_as_does_its_stand_in(provider, http):
    ended = asyncio.Event()

    async def endless_body():
        yield b"first\n"
        await ended.wait()

    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        try:
            await response.write(await request.content.readline())
            await asyncio.Event().wait()
        finally:
            ended.set()

    provider.answer = endless
    async with serving({}) as forwarder:
        url, headers = f"{forwarder.url}/v1/messages", {"x-api-key": lend(forwarder, provider.url)}
        answer = await http.post(url, headers=headers, data=endless_body())
        assert await answer.content.readline() == b"first\n"
    await ended.wait()
    with pytest.raises(aiohttp.ClientPayloadError):
        await answer.read()
    with pytest.raises(aiohttp.ClientConnectorError):
        await http.post(url, headers=headers)


async def test_a_turn_cannot_use_up_the_nodes_descriptors(turn):
    held = []
    for _ in range(MAX_CONNECTIONS):
        held.append(await asyncio.open_connection("127.0.0.1", turn.port))
        held[-1][1].write(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
        assert b" 401 " in await held[-1][0].readline()
    held.append(await asyncio.open_connection("127.0.0.1", turn.port))
    assert await held[-1][0].read() == b""
    for _, writer in held:
        writer.close()


async def test_it_goes_through_the_machines_proxy_and_to_the_api_of_the_header(provider, http, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    async with serving({}) as forwarder:
        stand_in = lend(forwarder, "http://models.invalid", "openai")
        await http.post(f"{forwarder.url}/responses", headers={"authorization": f"Bearer {stand_in}"})
    assert provider.calls[0].raw_path == "http://models.invalid/responses"
    several = PROVIDERS["opencode"]
    assert several.bases(several.url)["x-api-key"] == "https://opencode.ai/inference/anthropic/v1"


async def test_the_key_goes_only_to_a_server_whose_authority_the_owner_trusts(provider, http, tmp_path):
    authority, tls = certificates(tmp_path)
    async with await asyncio.get_running_loop().create_server(provider.server, "127.0.0.1", 0, ssl=tls) as listener:
        for own, status in (({}, 400), ({"NODE_EXTRA_CA_CERTS": str(authority)}, 200)):
            assert not provider.calls
            async with serving(own) as forwarder:
                headers = {"x-api-key": lend(forwarder, f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}")}
                assert (await http.post(f"{forwarder.url}/v1/messages", headers=headers)).status == status

"""The proxy's side of HTTP and CONNECT, against servers that the test starts on loopback."""

import asyncio
import base64
import contextlib
import errno
import hashlib
import socket
import ssl
import struct
import subprocess
from dataclasses import replace

import aiohttp
import psutil
import pytest
from aiohttp import web

from covey_node.workspaces.network import gateway
from covey_node.workspaces.network.gateway import Gateway
from covey_node.workspaces.network.rules import Network

LARGE = bytes(range(256)) * 20_000


@pytest.fixture
async def site():
    """Its address. It answers with what it was asked."""

    async def answer(request):
        if request.path == "/large":
            return web.Response(body=LARGE)
        digest = hashlib.sha256(await request.content.read()).hexdigest()
        return web.json_response({"target": request.raw_path, "headers": dict(request.headers), "digest": digest})

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@contextlib.contextmanager
def proxy(*reach, notices=None, **proxies):
    network = Network("public", on_refused=(notices if notices is not None else []).append).reaching(*reach)
    with (way_out := Gateway(replace(network, proxies=proxies))):
        way_out.open_on_the_machine()
        yield way_out.environment({})["https_proxy"]


async def say(url, head, *, login=True, then=b""):
    """Sends a request as it is written, and returns the connection."""
    secret, _, place = url.removeprefix("http://").partition("@")
    reader, writer = await asyncio.open_connection(*place.split(":"))
    authorization = f"Proxy-Authorization: Basic {base64.b64encode(secret.encode()).decode()}\r\n" * login
    writer.write(f"{head} HTTP/1.1\r\nHost: elsewhere.test\r\n{authorization}\r\n".encode() + then)
    return reader, writer


async def first_line(url, head, **more):
    reader, writer = await say(url, head, **more)
    with contextlib.closing(writer):
        return (await reader.readline()).decode()


async def test_requests_and_answers_pass_whole_on_one_connection(site):
    async def pieces():
        yield LARGE
        yield LARGE

    with proxy(site) as url:
        async with aiohttp.ClientSession(proxy=url, connector=aiohttp.TCPConnector(limit=1)) as http:
            for body, sent in ((pieces(), LARGE * 2), (LARGE, LARGE), (b"", b"")):
                asked = http.post(f"http://{site}/a%20b?c=d", data=body, headers={"Host": "other"}, expect100=False)
                seen = await (await asked).json()
                assert (seen["target"], seen["digest"]) == ("/a%20b?c=d", hashlib.sha256(sent).hexdigest())
                assert seen["headers"]["Host"] == site
                assert "proxy-authorization" not in map(str.lower, seen["headers"])
            assert await (await http.head(f"http://{site}/large")).read() == b""
            assert await (await http.get(f"http://{site}/large")).read() == LARGE


async def test_a_tunnel_carries_what_was_sent_ahead_of_its_answer(site):
    with proxy(site) as url:
        reader, writer = await say(url, f"CONNECT {site}", then=b"GET /large HTTP/1.0\r\n\r\n")
        with contextlib.closing(writer):
            said = await reader.read()
    assert said.startswith(b"HTTP/1.1 200 ")
    assert said.endswith(LARGE)


async def test_the_machine_is_refused_in_every_spelling_with_one_notice_for_each(site):
    port, notices = site.partition(":")[2], []
    with proxy(notices=notices) as url:
        for host in ("127.0.0.1", "[::ffff:127.0.0.1]", "localhost", "2130706433", "0x7f.1", "0.0.0.0", "127.1"):
            for head in (f"CONNECT {host}:{port}", f"GET http://public.test@{host}:{port}/"):
                assert (await first_line(url, head)).startswith("HTTP/1.1 403 the sandbox refused")
    assert notices[0] == f'the sandbox refused a connection: `reach` would allow it with "{site}"'
    assert len(notices) == len(set(notices)) == 3


async def test_what_is_no_request_for_a_proxy_gets_a_clear_answer(site):
    with proxy(site) as url:
        for head in ("GET /", f"GET ftp://{site}/", "CONNECT nowhere", "CONNECT a:99999", "GET http://a%0d%0ab/"):
            assert " 400 " in await first_line(url, head)
        assert " 407 " in await first_line(url, f"CONNECT {site}", login=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with proxy(place := f"127.0.0.1:{closed.getsockname()[1]}") as url:
            assert " 502 " in await first_line(url, f"CONNECT {place}")


async def test_it_goes_on_through_the_machines_own_proxy_with_that_ones_login():
    heard = []

    async def upstream(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\nhello")
        writer.close()

    async with await asyncio.start_server(upstream, "127.0.0.1", 0) as server:
        theirs = f"me:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with proxy(http=theirs, https=f"http://{theirs}") as url:
            for head in ("CONNECT 203.0.113.7:443", "GET http://203.0.113.7/x"):
                reader, writer = await say(url, head)
                with contextlib.closing(writer):
                    assert await reader.readuntil(b"hello")
            assert " 403 " in await first_line(url, "CONNECT 10.0.0.5:443")
    assert [lines[0] for lines in heard] == ["CONNECT 203.0.113.7:443 HTTP/1.1", "GET http://203.0.113.7/x HTTP/1.1"]
    assert all("proxy-authorization: Basic bWU6cEBzcw==" in lines for lines in heard)


async def test_connections_past_the_limit_wait_and_all_end_with_the_command(site, monkeypatch):
    monkeypatch.setattr(gateway, "MOST_CONNECTIONS", 2)
    with proxy(site) as url:
        first, second, third = [await say(url, f"CONNECT {site}") for _ in range(3)]
        for reader, _ in (first, second):
            await reader.readuntil(b"\r\n\r\n")
        assert not (late := asyncio.ensure_future(third[0].readuntil(b"\r\n\r\n"))).done()
        first[1].close()
        assert b" 200 " in await late
    for reader, writer in (second, third):
        with contextlib.closing(writer), pytest.raises(ConnectionResetError):
            await reader.read()


async def test_an_answer_that_was_cut_off_does_not_look_whole():
    async def cut(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nthe first half")
        await has_begun.wait()
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.close()

    async with await asyncio.start_server(cut, "127.0.0.1", 0) as server:
        with proxy(place := f"127.0.0.1:{server.sockets[0].getsockname()[1]}") as url:
            for head, then in ((f"CONNECT {place}", b"GET /\r\n\r\n"), (f"GET http://{place}/", b"")):
                has_begun, (reader, writer) = asyncio.Event(), await say(url, head, then=then)
                await reader.readuntil(b"half")
                has_begun.set()
                with contextlib.closing(writer), pytest.raises(ConnectionResetError):
                    await reader.read()


async def test_a_shortage_of_the_nodes_is_waited_out(site, monkeypatch):
    def lacking_once():
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(psutil, "net_if_addrs", lacking_once)
    with proxy(site) as url:
        assert " 200 " in await first_line(url, f"CONNECT {site}")


async def test_tls_is_spoken_for_a_program_that_leaves_it_to_the_proxy_and_to_a_proxy_that_wants_it(
    tmp_path, monkeypatch
):
    async def answer(reader, writer):
        if (await reader.readuntil(b"\r\n\r\n")).startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readexactly(len(LARGE))
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nhello")
        writer.close()

    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        place = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with proxy(place, https=f"https://{place}") as url:
            assert " 502 " in await first_line(url, f"GET https://{place}/")
            monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
            for head, then in ((f"GET https://{place}/", b""), ("CONNECT 203.0.113.7:443", LARGE)):
                reader, writer = await say(url, head, then=then)
                with contextlib.closing(writer):
                    assert await reader.readuntil(b"hello")

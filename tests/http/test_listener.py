"""The HTTP port: moving it, TLS, and what it holds on to."""

import asyncio
import signal
import socket
import ssl
import subprocess
import sys

import aiohttp
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from covey.mesh import certificates
from covey.transport import certificate_pem
from covey_node.api.http import inputs
from covey_node.app.node import running
from covey_node.clock import Clock
from covey_node.home import Home
from tests.clock import in_process
from tests.cluster import Node, free_address, python_worker
from tests.http.web import Web, first, with_http


def edit(web, **settings):
    edits = [{"key": f"listen.{key}", "text": str(text)} for key, text in settings.items()]
    return web.post("/v1/EditSettings", {"edits": edits})


async def over_tls(node, ca_pem):
    async with node.client() as covey:
        address = (await covey.status()).listeners["http"]
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=ca_pem)
    return Web(node, url=f"https://{address}", ssl=trust)


def write_certificate(home):
    """Returns the certificate of its authority."""
    key, ca_key = certificates.new_key(), certificates.new_key()
    ca = certificates.new_authority(ca_key)
    (home / "web.pem").write_bytes(
        certificate_pem(certificates.certify(ca_key, ca, "w", key.public_key(), serves=True))
    )
    (home / "web.key").write_bytes(certificates.key_bytes(key, Encoding.PEM))
    return certificate_pem(ca).decode()


async def test_the_listener_moves_while_the_node_runs_and_stays_if_the_port_is_taken(cluster):
    node = cluster.node(**with_http())
    web, moved = Web(node), free_address()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = await edit(web, http=f"127.0.0.1:{taken.getsockname()[1]}")
    assert refused.refusal == (400, "invalid_settings")
    assert "listen.http: cannot listen" in refused.json["message"]
    assert (await edit(web, http=moved)).status == 200
    web_there = Web(node, url=f"http://{moved}")
    assert (await web_there.get("/v1/status")).ok["listeners"]["http"] == moved
    assert (await edit(web_there, http="off")).status == 200
    for gone in (web, web_there):
        with pytest.raises(aiohttp.ClientConnectorError):
            await gone.get("/healthz")


async def test_tls_shows_the_nodes_certificate_or_the_given_one_and_takes_a_renewal(cluster):
    # This node has joined since it began to listen, so its first certificate is of no use any more.
    founder, node = cluster.mesh(a={}, b={"listen": {"http": "127.0.0.1:0", "http_tls": True}})
    web = await over_tls(node, (founder.home / "ca.pem").read_text())
    assert (await web.get("/v1/status")).ok["node"] == "b"
    assert "there is no file" in (await edit(web, http_certificate="web.pem")).json["message"]
    given = write_certificate(node.home)
    assert "not a certificate and its key" in (await edit(web, http_certificate="web.pem")).json["message"]
    assert (await edit(web, http_certificate="web.pem", http_key="web.key")).status == 200
    web, renewed = await over_tls(node, given), write_certificate(node.home)
    assert (await edit(web)).status == 200
    assert (await (await over_tls(node, renewed)).get("/healthz")).status == 200
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await web.get("/healthz")


@pytest.mark.system
@pytest.mark.parametrize(("tls", "warns"), [(False, True), (True, False)])
def test_listening_beyond_loopback_without_tls_draws_a_warning(tmp_path, tls, warns):
    node = Node(tmp_path / "a", "a", listen={"http": "0.0.0.0:18800", "http_tls": tls})
    # In a network namespace of its own, so that nothing outside can reach the port.
    script = 'ip link set lo up && exec "$0" -m covey_node serve --home "$1"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, sys.executable, node.home]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        welcome = process.stdout.readline()
        process.terminate()
        log = process.communicate()[1]
    assert "is running" in welcome, log
    assert ("beyond loopback and without TLS" in log) == warns


async def test_aiohttp_is_not_loaded_before_the_first_connection(cluster):
    node = cluster.node(cold=True, **with_http(workers={"script": python_worker("script")}))
    loaded = (
        "import sys; return str([name in sys.modules for name in ('aiohttp', 'prometheus_client', 'opentelemetry')])"
    )
    async with node.client() as covey:
        assert (await covey.run("script", loaded)).report == "[False, False, False]"
    assert (await Web(node).send("script", loaded, wait=True))["report"].startswith("[True, False")
    assert "without TLS" not in node.log()
    async with Web(node).events("/v1/events") as events:
        await first(events, "ready")
        assert await asyncio.to_thread(node.kill, signal.SIGTERM) == 0


class CountingClock(Clock):
    """Every wait of a caller's holds one long timer."""

    def __init__(self):
        self.waits, self.changed = set(), asyncio.Event()

    def call_later(self, delay_s, callback):
        timer = super().call_later(delay_s, callback)
        return _Counted(self, timer) if delay_s in (15, 1234) else timer

    async def until_waits_are(self, count):
        async with asyncio.timeout(10):
            while len(self.waits) != count:
                self.changed.clear()
                await self.changed.wait()


class _Counted:
    def __init__(self, clock, timer):
        self._clock, self._timer = clock, timer
        clock.waits.add(self)
        clock.changed.set()

    def cancel(self):
        self._timer.cancel()
        self._clock.waits.discard(self)
        self._clock.changed.set()


async def test_a_client_that_goes_away_frees_its_wait(tmp_path):
    node, clock = Node(tmp_path / "a", "a", **with_http(workers={"script": python_worker("script")})), CountingClock()
    hurry = asyncio.Event()
    hurry.set()
    async with running(Home(node.home), clock, hurry):
        web = Web(node)
        await web.send("script", "await asyncio.Event().wait()", task_id="endless")
        calls = [
            asyncio.create_task(web.post("/v1/tasks/endless/wait", {"timeout_s": 1234})),
            asyncio.create_task(web.get("/v1/tasks/endless/events")),
            asyncio.create_task(web.get("/v1/events")),
        ]
        await clock.until_waits_are(3)
        for call in calls:
            call.cancel()
        await clock.until_waits_are(0)
        assert (await web.get("/v1/tasks/endless")).ok["state"] == "running"


@pytest.mark.parametrize("path", ["/task", "/mcp"])
async def test_a_body_that_does_not_arrive_in_time_is_refused(tmp_path, monkeypatch, path):
    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(inputs, "MAX_BODY_S", 0.01)
    node = Node(tmp_path / "a", "a", **with_http())
    async with in_process(node, Clock()):
        answer = await Web(node).post(path, data=stalling())
    assert (answer.refusal, answer.json["limit"]) == ((408, "limit_exceeded"), "max_body_s")
    assert answer.headers["Connection"] == "close"

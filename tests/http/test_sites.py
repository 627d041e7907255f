"""No page of another site gets an answer through its visitor's browser."""

import asyncio
import re
import socket

import pytest

from covey import errors
from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.cluster import Node
from tests.http.web import Web, with_http


def is_turned_away(answer):
    return answer.status == 403 and "listen.http_urls" in answer.json["remedy"]


async def test_every_route_refuses_a_foreign_origin_and_a_foreign_host_even_with_a_token(tmp_path):
    node = Node(tmp_path / "a", "a", **with_http())
    async with serving(node, Clock()) as (core, _):
        web = Web(node)
        table = {(route.method, re.sub("{.*?}", "x", route.path)) for route in core.http._all_routes}
        assert {"/mcp", "/a2a", "/healthz", "/metrics", "/v1/events", "/ui/static/x"} < {path for _, path in table}
        rebound = {"Host": "rebound.example:18800", "Origin": "http://rebound.example:18800"}
        for verb, path in sorted(table | {("GET", "/no/such/route"), ("OPTIONS", "/mcp")}):
            for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, rebound):
                async with web.open(verb.replace("*", "POST"), path, headers, allow_redirects=False) as answer:
                    assert answer.status == 403, (verb, path, headers)
                    assert (await answer.json())["setting"] == "listen.http_urls"


@pytest.mark.parametrize(
    ("host", "origin", "own"),
    [
        # A forwarded or published port.
        ("localhost:8080", "http://localhost:8080", True),
        ("[::1]:8080", None, True),
        ("LOCALHOST.", None, True),
        ("covey.localhost:18800", "http://covey.localhost:18800", True),
        ("localhost:80", "http://localhost", True),
        ("localhost:8080", "http://localhost:3000", False),
        ("localhost:8080", "http://localhost:8080.other.example", False),
        ("localhost:8080", "", False),
        ("localhost:8080", "file://", False),
        ("localhost.other.example", None, False),
        ("127.0.0.1.other.example", None, False),
        ("localhost:1@other.example", None, False),
        ("notlocalhost", None, False),
        ("0.0.0.0:18800", None, False),
    ],
)
async def test_which_names_are_the_nodes_own(web, host, origin, own):
    answer = await web.get("/healthz", headers={"Host": host} | ({} if origin is None else {"Origin": origin}))
    assert answer.status == 200 if own else is_turned_away(answer)


async def test_a_health_check_needs_no_host(node):
    reader, writer = await asyncio.open_connection(*node.listen["http"].split(":"))
    writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
    assert b" 200 " in await reader.readline()
    writer.close()


async def test_a_proxy_is_refused_by_name_until_its_url_is_listed(node, web):
    keeps_the_host = {"Host": "covey.example", "Origin": "https://covey.example", "X-Forwarded-Proto": "https"}
    rewrites_it = {"Origin": "https://covey.example"}
    for headers in (keeps_the_host, rewrites_it):
        assert is_turned_away(await web.get("/v1/status", headers=headers))
    async with node.client() as owner:
        with pytest.raises(errors.InvalidSettings, match="not a URL such as"):
            await owner.configure({"listen.http_urls": ["covey.example"]})
        await owner.configure({"listen.http_urls": ["https://Covey.example/"]})
        for headers in (keeps_the_host, rewrites_it):
            assert (await web.get("/v1/status", headers=headers)).ok
        assert is_turned_away(await web.get("/v1/status", headers=keeps_the_host | {"Origin": "http://covey.example"}))
        await owner.configure({"listen.http_urls": None})


def test_a_listener_on_all_addresses_takes_any_host_except_over_loopback():
    from unittest import mock

    from aiohttp.test_utils import make_mocked_request

    from covey_node.api.http.sites import require_own_site
    from covey_node.membership.settings import ListenSettings

    def is_taken(reached_at, **headers):
        transport = mock.Mock(get_extra_info={"sockname": (reached_at, 18800)}.get)
        try:
            require_own_site(make_mocked_request("GET", "/", headers, transport=transport), listen)
        except errors.PermissionDenied:
            return False
        return True

    listen = ListenSettings(http="[::]:18800")
    assert is_taken("10.0.0.7", Host="10.0.0.7:18800")
    assert is_taken("10.0.0.7", Host="covey.default.svc", Origin="https://covey.default.svc")
    assert not is_taken("10.0.0.7", Host="covey.default.svc", Origin="https://other.example")
    assert is_taken("127.0.1.1", Host=f"{socket.gethostname()}:18800")
    for loopback in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        assert is_taken(loopback, Host="localhost:9000")
        assert not is_taken(loopback, Host="rebound.example")

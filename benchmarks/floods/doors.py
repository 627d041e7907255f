"""Floods of connections: streams that follow a user's tasks, and connections that never ask for anything."""

import asyncio
import contextlib
import json
import ssl
from functools import partial

import aiohttp

from benchmarks.floods.scene import Flood, Scene
from benchmarks.load import require
from benchmarks.nodes import python_workers
from covey_node.membership.settings import split_address

_STREAMS, _TASKS = 500, 200
_CONNECTIONS, _HELD_MS = 1050, 2000
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\0\0\4\1\0\0\0\0"


async def _event_streams(scene: Scene) -> None:
    ids = [f"task-{number}" for number in range(scene.scaled(_TASKS))]

    async def read_all(stream: aiohttp.ClientResponse) -> None:
        ended, rest = set[bytes](), b""
        while len(ended) < len(ids):
            require(bool(data := await stream.content.readany()), "an event stream ended")
            *events, rest = (rest + data).split(b"\n\n")
            ended.update(event[: event.index(b",")] for event in events if b'"state": "completed"' in event)
        stream.close()
        told = {json.loads(event.partition(b"data: ")[2] + b"}")["task_id"] for event in ended}
        require(told == set(ids), "an event stream told of other tasks")

    http = aiohttp.ClientSession(headers=scene.headers, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
    async with http, scene.measured(), asyncio.TaskGroup() as readers:
        opening = (http.get(f"{scene.url}/v1/events") for _ in range(scene.scaled(_STREAMS)))
        for stream in await asyncio.gather(*opening):
            readers.create_task(read_all(stream))
        for task_id in ids:
            await scene.client.run("echo", "hello", task_id=task_id)


async def _idle_connections(scene: Scene, *, doors: tuple[str, ...], shake_hands: bool) -> None:
    tls = ssl.create_default_context(cafile=scene.node.home.ca_file)
    tls.check_hostname = False
    tls.set_alpn_protocols(["h2", "http/1.1"])
    async with contextlib.AsyncExitStack() as held, scene.measured():
        for door in doors:
            for _ in range(scene.scaled(_CONNECTIONS)):
                _, writer = await asyncio.open_connection(
                    *split_address(scene.listeners[door]), ssl=tls if shake_hands else None
                )
                held.callback(writer.transport.abort)
                if shake_hands:
                    writer.write(b"GET /healthz HTTP/1.1\r\nHo" if door == "http" else _HTTP2_PREFACE)
        await asyncio.sleep(scene.scaled(_HELD_MS) / 1000)
        # A turn with a process needs files of the node's own.
        task = await scene.client.run("cat", "hello")
        require(task.report == "hello", f"a task is {task.state}: {task.reason}")


_CAT = {"cat": {"command": ["cat"]}}
FLOODS = (
    Flood("streams", "500 event streams, and 200 tasks of their user", _event_streams, python_workers("echo")),
    Flood(
        "silent",
        "1,050 connections that send nothing, at each port",
        partial(_idle_connections, doors=("api", "mesh", "http"), shake_hands=False),
        _CAT,
    ),
    Flood(
        "idle",
        "1,050 that idle after a TLS handshake, at gRPC and HTTPS",
        partial(_idle_connections, doors=("api", "http"), shake_hands=True),
        _CAT,
        {"listen": {"http_tls": True}},
    ),
)

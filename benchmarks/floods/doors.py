"""Floods of connections: streams that follow a user's tasks, and connections that never ask for anything."""

import asyncio
import contextlib
import io
import json
import ssl
from functools import partial

import aiohttp

from benchmarks.floods.scene import Flood, Scene
from benchmarks.load import require
from benchmarks.nodes import python_workers
from covey_node.membership.settings import split_address

_STREAMS, _TASKS = 500, 200
_POLLS, _FOLLOWED_CHARS = 5000, 100_000
_PLANNED, _EMPTY_LISTS = 10_000, 5_000_000
_BODIES = 20
# Just under what each door reads.
_BODY_BYTES = {"/v1/SendTask": 15 * 2**20, "/mcp": 2**22 - 100, "/a2a": 2**22 - 100}
_CONNECTIONS, _AT_ONCE, _HELD_MS = 1050, 10, 2000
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


async def _long_polls(scene: Scene) -> None:
    client = scene.client

    async def poll() -> None:
        revision = ""
        while True:
            revision = await client.wait_for_change(revision)

    async def follow() -> int:
        return sum([len(text) async for text in client.follow("long")])

    await client.send("held", "x" * _FOLLOWED_CHARS, task_id="long")
    async with scene.measured(), asyncio.TaskGroup() as readers:
        polls = [readers.create_task(poll()) for _ in range(scene.scaled(_POLLS))]
        followers = [readers.create_task(follow()) for _ in range(scene.scaled(_STREAMS))]
        for _ in range(scene.scaled(_TASKS)):
            await client.run("echo", "hello")
        await client.run("release", "now")
        require(set(await asyncio.gather(*followers)) == {_FOLLOWED_CHARS}, "a follower missed a part of the report")
        for each in polls:
            each.cancel()


async def _json(scene: Scene) -> None:
    ids = [f"task-{number}" for number in range(scene.scaled(_PLANNED))]
    tasks = [{"task_id": task_id, "spec": {"worker": "held", "prompt": "wait"}} for task_id in ids]
    empty_lists = b'{"a": [' + b"[]," * scene.scaled(_EMPTY_LISTS) + b"[]]}"
    async with aiohttp.ClientSession(scene.url, headers=scene.headers) as http, scene.measured():
        for path in ("/v1/SendPlan", "/mcp", "/a2a"):
            async with http.post(path, data=io.BytesIO(empty_lists)) as answer:
                require(answer.status == 413 or scene.scale < 1, f"{path} answered with status {answer.status}")
        async with http.post("/v1/SendPlan", json={"plan_id": "plan", "tasks": tasks}) as answer:
            require([task["task_id"] for task in (await answer.json())["tasks"]] == ids, "the plan lacks tasks")


async def _bodies(scene: Scene) -> None:
    async def post(path: str, body: bytes) -> None:
        async with http.post(path, data=io.BytesIO(body), headers={"Content-Type": "application/json"}) as answer:
            require(answer.status < 500, f"{path} answered with status {answer.status}")
            require("error" in await answer.json() or scene.scale < 1, f"{path} did not refuse a body")

    async with aiohttp.ClientSession(scene.url, headers=scene.headers) as http, scene.measured():
        for path, size_bytes in _BODY_BYTES.items():
            body = json.dumps({"spec": {"worker": "held", "prompt": "x" * scene.scaled(size_bytes)}}).encode()
            await asyncio.gather(*(post(path, body) for _ in range(scene.scaled(_BODIES))))


async def _idle_connections(scene: Scene, *, doors: tuple[str, ...], shake_hands: bool) -> None:
    tls = ssl.create_default_context(cafile=scene.node.home.ca_file)
    tls.check_hostname = False
    tls.set_alpn_protocols(["h2", "http/1.1"])

    async def connect(door: str, count: int) -> None:
        for _ in range(count):
            # The node may close it at any time.
            with contextlib.suppress(ConnectionError):
                _, writer = await asyncio.open_connection(
                    *split_address(scene.listeners[door]), ssl=tls if shake_hands else None
                )
                held.callback(writer.close)
                if shake_hands:
                    writer.write(b"GET /healthz HTTP/1.1\r\nHo" if door == "http" else _HTTP2_PREFACE)

    async with contextlib.AsyncExitStack() as held, scene.measured():
        for door in doors:
            await asyncio.gather(*(connect(door, scene.scaled(_CONNECTIONS // _AT_ONCE)) for _ in range(_AT_ONCE)))
        await asyncio.sleep(scene.scaled(_HELD_MS) / 1000)
        # A turn with a process needs files of the node's own.
        task = await scene.client.run("cat", "hello")
        require(task.report == "hello", f"a task is {task.state}: {task.reason}")


_CAT = {"cat": {"command": ["cat"]}}
FLOODS = (
    Flood("streams", "500 event streams, and 200 tasks of their user", _event_streams, python_workers("echo")),
    Flood(
        "polls",
        "5,000 long polls, and 500 followers of a report",
        _long_polls,
        python_workers("echo", "held", "release"),
    ),
    Flood("json", "JSON: 5 million empty lists, and a plan of 10,000 tasks", _json, python_workers("held")),
    Flood("bodies", "20 of the largest bodies at once, at each HTTP door", _bodies, python_workers("held")),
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

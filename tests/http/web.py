"""A small HTTP client for the tests."""

import contextlib
import json
from dataclasses import dataclass

import aiohttp

from tests.cluster import free_address


def with_http(**settings):
    return settings | {"listen": {"http": free_address()} | settings.get("listen", {})}


@dataclass
class Answer:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def ok(self):
        assert self.status == 200, self.text
        return self.json

    @property
    def refusal(self):
        assert self.json["message"]
        assert self.json["remedy"]
        return self.status, self.json["error"]


class Web:
    """Calls as the node's owner, unless it is given another token. An empty one sends none."""

    def __init__(self, node, token=None, url=None, ssl=True):
        self.url, self._ssl = url or f"http://{node.listen['http']}", ssl
        self.token = (node.home / "owner.token").read_text().strip() if token is None else token

    @contextlib.asynccontextmanager
    async def open(self, verb, path, headers=None, **options):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        async with aiohttp.ClientSession() as session:
            request = session.request(verb, self.url + path, headers=headers, ssl=self._ssl, **options)
            async with request as response:
                yield response

    async def ask(self, verb, path, **options):
        async with self.open(verb, path, **options) as response:
            return Answer(response.status, response.headers, await response.text())

    def get(self, path, **options):
        return self.ask("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.ask("POST", path, json=json, **options)

    async def send(self, worker, prompt, *, wait=False, **fields):
        body = {"spec": {"worker": worker, "prompt": prompt}, "wait": wait} | fields
        return (await self.post("/v1/tasks", body)).ok["task"]

    @contextlib.asynccontextmanager
    async def events(self, path, **options):
        async with self.open("GET", path, read_bufsize=2**20, **options) as response:
            assert (response.status, response.content_type) == (200, "text/event-stream")
            async with contextlib.aclosing(_events(response)) as events:
                yield events


@dataclass
class Event:
    name: str
    data: dict
    id: str


async def _events(response):
    lines = {}
    async for line in response.content:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if value:
            lines[name] = value
        elif lines:
            yield Event(lines["event"], json.loads(lines["data"]), lines.get("id", ""))
            lines = {}


async def first(events, name, **fields):
    async for event in events:
        if event.name == name and fields.items() <= event.data.items():
            return event
    raise AssertionError(f"the stream ended with no {name} event that has {fields}")

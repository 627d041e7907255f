"""Large JSON at the HTTP doors. These tests count work, never time."""

import asyncio
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey import plain
from covey_node import json_values, pacing
from covey_node.api.http import inputs
from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.cluster import Node, python_worker
from tests.http.web import Web, with_http

TEXTS = st.text('\\",[]{}é ')
VALUES = st.recursive(
    TEXTS | st.none(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXTS, inner, min_size=1),
    max_leaves=12,
)


def values_in(data):
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return sum(1 + values_in(value) for value in inner)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(VALUES, st.integers(1, 9), st.sampled_from(["utf-8", "utf-16"]))
def test_values_are_counted_without_parsing_whatever_the_strings_hold(data, piece, encoding):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_COUNTED_BYTES", piece)
        body = json.dumps(data, ensure_ascii=False).encode(encoding)
        count = values_in(data)
        assert not asyncio.run(json_values.has_too_many("ann", body, count))
        assert asyncio.run(json_values.has_too_many("ann", body, count - 1))


@pytest.fixture
async def web(tmp_path):
    node = Node(tmp_path / "a", "a", **with_http(workers={"echo": python_worker("echo")}))
    async with serving(node, Clock()):
        yield Web(node)


async def test_a_body_of_too_many_values_is_refused_at_each_door_before_it_is_parsed(web, monkeypatch):
    monkeypatch.delattr(inputs, "_parse")
    body = b'{"a": [' + b"[[]]," * 600_000 + b"0]}"
    for path in ("/v1/SendPlan", "/mcp", "/a2a", "/a2a/rest/message:send"):
        answer = await web.ask("POST", path, data=io.BytesIO(body))
        assert answer.json["limit"] == "max_json_values"


async def test_a_users_largest_bodies_are_read_one_at_a_time_and_hold_up_no_other(web, monkeypatch):
    parsed, parse, stalled, go_on = [], inputs._parse, asyncio.Event(), asyncio.Event()
    other = Web(None, (await web.post("/v1/AddUser", {"name": "other"})).ok["token"], web.url)
    monkeypatch.setattr(inputs, "_parse", lambda body: parsed.append(json.loads(body)["task_id"]) or parse(body))

    async def get(caller, task_id, mib):
        async def body():
            yield b" " * (mib << 20)
            if task_id == "first":
                stalled.set()
                await go_on.wait()
            yield json.dumps({"task_id": task_id}).encode()

        assert (await caller.ask("POST", "/v1/GetTask", data=body())).json["error"] == "not_found"

    async with asyncio.TaskGroup() as group:
        # More than the network holds, so the node is reading it.
        group.create_task(get(web, "first", 15))
        await stalled.wait()
        group.create_task(get(web, "second", 3))
        await get(web, "smaller", 1)
        await get(other, "another user's", 15)
        go_on.set()
    assert parsed == ["smaller", "another user's", "first", "second"]


async def test_a_long_answer_is_encoded_a_few_tasks_at_a_time(web, monkeypatch):
    encoded, most, as_data = 0, 0, plain.as_data

    def counted(message):
        nonlocal encoded
        encoded += message.DESCRIPTOR.name == "Task"
        return as_data(message)

    async def watch():
        nonlocal encoded, most
        while True:
            most, encoded = max(most, encoded), 0
            await asyncio.sleep(0)

    monkeypatch.setattr(plain, "as_data", counted)
    monkeypatch.setattr(pacing, "_REST_S", 0)
    tasks = [{"task_id": f"t{number}", "spec": {"worker": "echo", "prompt": "a, b"}} for number in range(100)]
    watching = asyncio.create_task(watch())
    reply = (await web.post("/v1/SendPlan", {"plan_id": "p", "tasks": tasks})).ok
    watching.cancel()
    assert (reply["plan_id"], [task["task_id"] for task in reply["tasks"]]) == ("p", [t["task_id"] for t in tasks])
    assert 0 < most <= 16

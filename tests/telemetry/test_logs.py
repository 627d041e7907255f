"""The log of a real node, as text and as JSON."""

import json

import pytest

from tests.cluster import python_worker
from tests.http.web import Web, with_http

API_KEY = "model-key-0123456789"


@pytest.fixture(scope="module")
def node(shared_cluster):
    settings = with_http(workers={"script": python_worker("script")}, telemetry={"log_format": "json"})
    return shared_cluster.node(env={"SOME_API_KEY": API_KEY}, **settings)


async def logged(node, task_id, script, **telemetry):
    """What the log gains while a script runs under these settings."""
    web = Web(node)
    edits = [{"key": f"telemetry.{key}", "text": text} for key, text in telemetry.items()]
    assert (await web.post("/v1/EditSettings", {"edits": edits})).status == 200
    before = len(node.log())
    await web.send("script", script, task_id=task_id, wait=True)
    return node.log()[before:]


async def test_every_json_line_names_its_node_and_task(node):
    await logged(node, "broken", "raise ValueError('no luck')", log_format="json", log_level="debug")
    lines = [json.loads(line) for line in node.log().splitlines()]
    assert {(line["node"], line["task_id"]) for line in lines} == {("a", None), ("a", "broken")}
    of_task = [line for line in lines if line["task_id"]]
    assert [line["level"] for line in of_task] == ["debug", "debug", "warning", "info"]
    assert "ValueError: no luck" in of_task[2]["exception"]
    assert " is failed" in of_task[3]["message"]


async def test_a_task_that_completes_adds_nothing_by_default(node):
    assert await logged(node, "fine", "return 'fine'", log_level="info") == ""


async def test_text_from_a_worker_cannot_pass_for_a_line_of_the_nodes(node):
    text = await logged(node, "odd", r"raise ValueError('x\n2030-01-01 INFO forged\x1b[2J\r')", log_format="text")
    own = [line for line in text.splitlines() if not line.startswith("    ")]
    assert [" [a task_id=odd] " in line for line in own] == [True, True]
    assert r"forged\x1b[2J" in text


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_no_secret_reaches_the_log(node, log_format):
    web = Web(node)
    user = (await web.post("/v1/AddUser", {"name": log_format})).ok
    secrets = [user["token"], user["credential"], (await web.post("/v1/InvitePeer")).ok["invite"], API_KEY]
    said = f"{' '.join(secrets)} Bearer sk-abcdefghijklmnopqrst https://me:hunter2@example.com/"
    script = f"import logging; logging.getLogger('library').warning({said!r}); raise ValueError({said!r})"
    text = await logged(node, log_format, script, log_format=log_format)
    assert text.count("[hidden]") == 12
    assert not [secret for secret in (*secrets, "sk-abc", "hunter2") if secret[-12:] in text]

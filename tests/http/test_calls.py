"""The wire contract as JSON: /v1 and the short routes that send tasks."""

import asyncio
import gzip
import io
import json
import urllib.parse

import pytest

from covey.limits import MAX_PROMPT_BYTES, MAX_REQUEST_BYTES
from covey.methods import METHODS
from tests.http.web import Web


async def test_every_method_is_served_and_described(web):
    document = (await web.get("/v1/openapi.json")).ok
    for name, method in METHODS.items():
        assert set(document["paths"][f"/v1/{name}"]) == ({"get", "post"} if method.read_only else {"post"})
        refused = await web.post(f"/v1/{name}", {"no_such_field": 1})
        assert (*refused.refusal, refused.json["field"]) == (400, "invalid_argument", "no_such_field")
    task = await web.send("echo@a", "x")
    assert set(task) == set(document["components"]["schemas"]["Task"]["properties"])


async def test_no_described_route_answers_on_loopback_without_a_token(node, web):
    for path, verbs in (await web.get("/v1/openapi.json")).ok["paths"].items():
        for verb in verbs:
            answer = await Web(node, "").ask(verb, path.replace("{", "").replace("}", ""))
            assert (*answer.refusal, answer.headers["WWW-Authenticate"]) == (401, "unauthenticated", "Bearer"), path
    assert (await Web(node, "cvy_wrong").get("/v1/status")).status == 401


async def test_a_task_is_the_same_json_as_on_the_command_line(node, web):
    task = await web.send("echo@b", "héllo 🐦", wait=True)
    assert (task["state"], task["report"], task["node"]) == ("completed", "héllo 🐦", "b")
    printed = await asyncio.to_thread(node.covey, "task", "show", task["task_id"], "--json")
    assert task.items() <= json.loads(printed.stdout).items()
    assert (await web.get("/v1/GetTask", params={"task_id": task["task_id"]})).ok == task


async def test_a_query_takes_lists_numbers_and_flags(guest):
    for task_id, script in (("good", "true"), ("bad", "exit 1"), ("worse", "exit 2")):
        await guest.send("sh@a", script, wait=True, task_id=task_id)
    page = (await guest.get("/v1/tasks?states=failed&states=queued&page_size=1")).ok
    rest = (await guest.get("/v1/tasks", params={"states": "failed", "page_token": page["next_page_token"]})).ok
    assert [task["task_id"] for task in page["tasks"] + rest["tasks"]] == ["worse", "bad"]
    assert (await guest.get("/v1/tasks/bad?with_prompt=true")).ok["prompt"] == "exit 1"
    for query, field in (("page_size=many", "page_size"), ("state=failed", "state"), ("node=a&node=b", "node")):
        assert (await guest.get(f"/v1/tasks?{query}")).json["field"] == field


async def test_an_id_with_any_signs_goes_in_a_path(web):
    task_id = "a/b {c}?#%é"
    await web.send("script@a", "await asyncio.Event().wait()", task_id=task_id)
    path = f"/v1/tasks/{urllib.parse.quote(task_id, safe='')}"
    assert (await web.post(f"{path}/cancel")).ok["task_id"] == task_id
    assert (await web.post(f"{path}/wait")).ok["task"]["state"] == "cancelled"


async def test_another_users_task_does_not_exist(web, guest):
    await web.send("echo@a", "mine", task_id="private")
    for path in ("/v1/tasks/%s", "/v1/tasks/%s/output", "/v1/tasks/%s/events"):
        theirs, unknown = await guest.get(path % "private"), await guest.get(path % "unknown")
        assert theirs.refusal == (404, "not_found")
        assert theirs.text == unknown.text.replace("unknown", "private")
    assert (await guest.post("/v1/AddUser", {"name": "x"})).refusal == (403, "permission_denied")


@pytest.mark.parametrize(
    ("path", "body", "id_field"),
    [
        ("/v1/SendTask", lambda text: {"spec": {"worker": "echo@a", "prompt": text}}, "task_id"),
        ("/task", lambda text: {"agentId": "echo@a", "message": text}, "taskId"),
        ("/send/agent", lambda text: {"agentId": "echo@a", "text": text}, "taskId"),
    ],
)
async def test_an_idempotency_key_is_the_task_id(guest, path, body, id_field):
    key = {"Idempotency-Key": "once"}
    for repeat in (body("one"), body("one") | {id_field: "once"}):
        assert (await guest.post(path, repeat, headers=key)).status == 200
    assert (await guest.post(path, body("two"), headers=key)).refusal == (409, "task_id_conflict")
    assert (await guest.post(path, body("one") | {id_field: "other"}, headers=key)).json["field"] == id_field
    assert [task["task_id"] for task in (await guest.get("/v1/tasks")).ok["tasks"]] == ["once"]
    assert (await guest.post("/v1/tasks/once/wait")).ok["task"]["report"] == "one"


@pytest.mark.parametrize(("method", "body"), [("AddItem", {"title": "x"}), ("Remember", {"text": "x"})])
async def test_an_idempotency_key_is_the_key_of_any_other_record(guest, method, body):
    made = [(await guest.post(f"/v1/{method}", body, headers={"Idempotency-Key": "once"})).ok for _ in range(2)]
    assert made[0] == made[1]
    assert made[0]["id"].partition("@")[0] == "once"


@pytest.mark.parametrize("due", ["2040-01-01T01:00:00+01:00", "2040-01-01T00:00:00.000Z", 2208988800000, 2.2089888e12])
async def test_the_short_route_reads_a_due_time_and_a_type(web, due):
    body = {"agentId": "echo@a", "message": "x", "context": {"dueAt": due, "taskType": "review", "channel": None}}
    task = (await web.post("/task", body)).ok
    assert (task["due_at"], task["type"], task["kind"]) == (2208988800, "review", "dispatch")
    assert (task["taskId"], task["agentId"]) == (task["task_id"], "echo")
    assert (await web.post("/task", body | {"taskType": "deploy"})).ok["type"] == "deploy"


async def test_a_due_time_that_cannot_be_read_is_refused(guest):
    for due in ("tomorrow", "", "2040-01-01T00:00", 2208988800, -5, 0, 1e300, True, [], {}):
        refused = await guest.post("/task", {"agentId": "echo@a", "message": "x", "context": {"dueAt": due}})
        assert (refused.status, "context.dueAt" in refused.json["message"]) == (400, True), due
    misspelt = await guest.post("/task", {"agentId": "echo@a", "message": "x", "context": {"due_at": "2h"}})
    assert "context.dueAt" in misspelt.json["remedy"]
    assert (await guest.get("/v1/tasks")).ok["tasks"] == []


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/task", b"", "agentId is missing"),
        ("/task", b'{"agentId": "echo"}', "message is missing"),
        ("/task", b'{"agentId": 7, "message": "x"}', "agentId must be a string"),
        ("/task", b'{"agentId": "echo", "message": "x", "context": "soon"}', "context must be an object"),
        ("/send/agent", b'{"agentId": "echo", "text": ["x"]}', "text must be a string"),
        ("/v1/SendTask", b'{"spec": ', "not JSON"),
        ("/v1/SendTask", b'{"task_id": "\xff"}', "not JSON"),
        ("/v1/SendTask", b"[]", "a JSON object"),
        ("/v1/SendTask", b"[" * 500_000, "nested too deeply"),
        ("/v1/SendTask", b'{"wait": true, "wait": false}', "'wait' twice"),
        ("/v1/SendTask", b'{"spec": ""}', "spec must be an object"),
        ("/v1/SendTask", b'{"spec": {"prompt": "\\ud800"}}', "spec.prompt must be valid Unicode"),
        ("/v1/SendTask", b'{"spec": {"timeout_s": NaN}}', "spec.timeout_s must be a finite number"),
        ("/v1/SendTask", b'{"spec": {"timeout_s": 1' + b"0" * 400 + b"}}", "spec.timeout_s must be a finite number"),
        ("/v1/SendTask", b'{"spec": {"max_calls": -1}}', "spec.max_calls must be a whole number"),
        ("/v1/SendTask", b'{"spec": {"after": ["x", null]}}', "spec.after[1] must be a string"),
        ("/v1/SendTask", b'{"spec": {"labels": {"gpu": true}}}', "spec.labels.gpu must be a string"),
        ("/v1/SendTask?wait=true", b"{}", "'wait' is in the query"),
        ("/v1/SendPlan", b'{"tasks": [{}, {"spec": {"workr": "x"}}]}', "tasks[1].spec.workr"),
        ("/v1/EditSettings", b'{"edits": [{"text": "x", "unset": true}]}', "cannot both be given"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_malformed_body_is_refused_by_name(web, path, body, named):
    refused = await web.post(path, data=body)
    assert refused.refusal == (400, "invalid_argument")
    assert named in refused.json["message"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_saved_by_an_editor_reads_the_same(web, encoding):
    body = '{"spec": {"worker": "echo@a", "prompt": "é"},\r\n "wait": true}\r\n'.encode(encoding)
    assert (await web.post("/v1/tasks", data=body)).ok["task"]["report"] == "é"


async def test_an_oversized_body_is_refused_with_its_limit(web):
    async def chunks():
        for _ in range(17):
            yield b" " * 2**20

    too_much = b" " * (MAX_REQUEST_BYTES + 1)
    for options, limit in (
        ({"json": {"agentId": "echo@a", "message": "x" * (MAX_PROMPT_BYTES + 1)}}, "max_prompt_bytes"),
        ({"data": io.BytesIO(too_much)}, "max_request_bytes"),
        ({"data": chunks()}, "max_request_bytes"),
        ({"data": gzip.compress(too_much, 1), "headers": {"Content-Encoding": "gzip"}}, "max_request_bytes"),
        ({"data": io.BytesIO(b'{"a": [' + b"0," * 1_000_000 + b"0]}")}, "max_json_values"),
    ):
        refused = await web.post("/task", **options)
        assert (*refused.refusal, refused.json["limit"]) == (413, "limit_exceeded", limit)


async def test_a_mistyped_node_is_not_taken_for_one_that_is_down(web):
    for method, body in (
        ("Recall", {"node": "c"}),
        ("Forget", {"node": "c"}),
        ("GetNotes", {"worker": "sh@c"}),
        ("PruneWorktree", {"node": "c"}),
    ):
        assert (await web.post(f"/v1/{method}", body)).status == 404, method


async def test_a_wrong_route_verb_or_encoding_is_a_refusal_too(web):
    assert (await web.get("/nowhere")).refusal == (404, "not_found")
    wrong = await web.get("/v1/SendTask")
    assert (*wrong.refusal, wrong.headers["Allow"]) == (405, "method_not_allowed", "POST")
    assert (await web.post("/task", data=b"plain text", headers={"Content-Encoding": "gzip"})).status == 400


async def test_what_is_not_http_is_refused_and_not_logged(node, web):
    host, port = node.listen["http"].split(":")
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b"GET / HTTP/1.1\r\nNot a header\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert (await web.get("/healthz")).status == 200
    assert "Not a header" not in node.log()

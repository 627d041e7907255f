"""The short routes for watchers."""

import re

import pytest


async def awaiting_proof(web, route="/task", **more):
    """The watcher of a task that has answered, under a rule that wants a test or a link."""
    body = {"agentId": "echo@b", "message" if route == "/task" else "text": "ship it", "taskType": "deploy"}
    task_id = (await web.post(route, body | more)).ok["taskId"]
    assert (await web.post(f"/v1/tasks/{task_id}/wait")).ok["task"]["state"] == "completed"
    (watcher,) = (await web.get("/watchers", params={"taskId": task_id})).ok
    return watcher


@pytest.mark.parametrize("route", ["/task", "/send/agent"])
async def test_wrong_proof_is_422_and_right_proof_closes_the_watcher(node, guest, route):
    watcher = await awaiting_proof(guest, route)
    assert (watcher["state"], watcher["type"], watcher["taskId"]) == ("open", "deploy", watcher["task_id"])
    path = f"/watchers/{watcher['id']}"
    for body in (None, {"evidence": "trust me"}, {"evidence": {"type": "test", "passed": 3, "failed": 1}}):
        refused = await guest.post(f"{path}/done", body)
        assert (*refused.refusal, refused.json["required"]) == (422, "evidence_refused", watcher["required"])
    assert (await guest.get(path)).ok == watcher
    assert f"task_id={watcher['task_id']}] Refused the evidence" in node.log()
    done = (await guest.post(f"{path}/done", {"evidence": {"type": "test", "passed": 3, "failed": 0}})).ok
    assert (done["state"], done["evidence"]["passed"]) == ("done", 3)


async def test_watchers_are_listed_as_an_array_by_state_and_in_pages(web, guest):
    closed, second, third = [(await awaiting_proof(guest))["id"] for _ in range(3)]
    assert (await web.post(f"/watchers/{closed}/done", {"evidence": "https://example.com/1"})).status == 404
    assert (await guest.post(f"/watchers/{closed}/done", {"evidence": "https://example.com/1"})).status == 200

    async def ids(path):
        return [watcher["id"] for watcher in (await guest.get(path)).ok]

    assert await ids("/watchers?state=") == await ids("/watchers?state=open,done") == [third, second, closed]
    assert await ids("/watchers?state=done") == [closed]
    assert (await guest.get("/watchers?state=opne")).refusal == (400, "invalid_argument")
    link = (await guest.get("/watchers?state=open&page_size=1")).headers["Link"]
    assert await ids(re.fullmatch('<(.*)>; rel="next"', link)[1]) == [second]


@pytest.mark.parametrize(
    "evidence", [b'"\\ud800"', b'{"\\ud800": 1}', b"[" * 200 + b"]" * 200, b"1" + b"0" * 400, b"NaN"], ids=len
)
async def test_evidence_that_no_record_can_hold_is_refused_by_name(guest, evidence):
    watcher = await awaiting_proof(guest)
    refused = await guest.post(f"/watchers/{watcher['id']}/done", data=b'{"evidence": ' + evidence + b"}")
    assert (refused.status in (400, 422), "evidence" in refused.json["message"]) == (True, True)


async def test_the_due_time_is_the_watchers(guest):
    assert (await awaiting_proof(guest, context={"dueAt": 2208988800000}))["dueAt"] == 2208988800


async def test_a_task_from_a_skipped_channel_has_no_watcher(guest):
    for channel in ("chat", "mail"):
        body = {"agentId": "echo@a", "message": "x", "taskId": channel, "context": {"channel": channel}}
        assert (await guest.post("/task", body)).status == 200
    assert [watcher["taskId"] for watcher in (await guest.get("/watchers")).ok] == ["mail"]

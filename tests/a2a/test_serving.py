"""The official client against a real node."""

import asyncio
import contextlib
import json
import ssl

import grpc
import httpx
import pytest
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from covey.credentials import owner_credential
from covey.ids import new_id
from covey.transport import ANY_NODE, certificate_pem, open_channel
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, Outcome, State
from covey_node.api.a2a import checking
from covey_node.api.a2a.records import state_of, task_record
from tests.cluster import ROOT, python_worker, until_task

TRANSPORTS = ["JSONRPC", "HTTP+JSON", "GRPC"]
CARD = "/.well-known/agent-card.json"
NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def message(text, worker="", message_id="", wait=True, **more):
    sent = a2a.Message(message_id=message_id or new_id(), role=a2a.ROLE_USER, parts=[{"text": text}], **more)
    if worker:
        sent.metadata["worker"] = worker
    return a2a.SendMessageRequest(message=sent, configuration={"return_immediately": not wait})


def report(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


class Caller:
    """The SDK's client, with a token on each call."""

    def __init__(self, plain, streaming, token):
        self.plain, self.streaming = plain, streaming
        self.context = ClientCallContext(
            service_parameters={"Authorization": f"Bearer {token}"} if token else {}, timeout=100
        )

    async def send(self, *arguments, **more):
        return await self.submit(message(*arguments, **more))

    async def submit(self, request):
        (event,) = [event async for event in self.plain.send_message(request, context=self.context)]
        return event.task

    def stream(self, *arguments, **more):
        return self.streaming.send_message(message(*arguments, **more), context=self.context)

    def subscribe(self, task_id):
        return self.streaming.subscribe(a2a.SubscribeToTaskRequest(id=task_id), context=self.context)

    def get(self, task_id, **more):
        return self.plain.get_task(a2a.GetTaskRequest(id=task_id, **more), context=self.context)

    def cancel(self, task_id):
        return self.plain.cancel_task(a2a.CancelTaskRequest(id=task_id), context=self.context)

    def list(self, **filters):
        return self.plain.list_tasks(a2a.ListTasksRequest(**filters), context=self.context)

    def card(self):
        return self.plain.get_extended_agent_card(a2a.GetExtendedAgentCardRequest(), context=self.context)


@pytest.fixture
async def connect(node):
    trust = grpc.ssl_channel_credentials(certificate_pem(owner_credential(node.home).ca_certificate))
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=100, verify=NO_ROOTS, trust_env=False))

        async def connect(transport="JSONRPC", token=node.token, path=""):
            clients = []
            for streaming in (False, True):
                config = ClientConfig(
                    streaming=streaming,
                    httpx_client=http,
                    supported_protocol_bindings=[transport],
                    grpc_channel_factory=lambda address: open_channel(address, trust, ANY_NODE),
                )
                clients.append(
                    await stack.enter_async_context(await ClientFactory(config).create_from_url(node.url + path))
                )
            return Caller(*clients, token)

        connect.http = http
        yield connect


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
async def owner(connect, transport):
    return await connect(transport)


async def test_a_message_is_one_covey_task_however_often_it_is_sent(owner, covey):
    task = await owner.send("héllo", "diary", name := new_id())
    assert (task.id, task.status.state, report(task)) == (name, a2a.TASK_STATE_COMPLETED, "héllo")
    assert (task.metadata["worker"], task.metadata["verification"]) == ("diary@a", "unchecked")
    assert (await covey.get(name)).report == "héllo"
    assert await owner.send("héllo", "diary", name, context_id=task.context_id) == task == await owner.get(name)
    assert [event.task async for event in owner.stream("héllo", "diary", name)] == [task]
    assert task.history[0].parts[0].text == "héllo"
    assert not (await owner.get(name, history_length=0)).history
    with pytest.raises(errors.InvalidParamsError, match="task_id_conflict"):
        await owner.send("other", "diary", name)
    with pytest.raises(errors.TaskNotFoundError):
        await owner.get(name[:-1])
    odd = await owner.send("x", "echo", f"{name}/ ?:cancel" * 20)
    assert await owner.get(odd.id) == odd


async def test_a_table_in_the_metadata_is_taken_and_the_sdk_does_not_walk_it(owner, monkeypatch):
    request = message("hello", "echo")
    request.metadata["table"] = request.message.parts[0].metadata["table"] = [[n, "x"] for n in range(3000)]
    assert (await owner.submit(request)).status.state == a2a.TASK_STATE_COMPLETED

    walked = []
    monkeypatch.setattr(checking, "validate_proto_required_fields", walked.append)
    checking.require_well_formed(request)
    assert walked[0].ByteSize() < 100


async def test_lists_without_end_are_refused_over_grpc_too(connect):
    owner, parts, modes = await connect("GRPC"), message("", "echo"), message("", "echo")
    parts.message.parts.extend([a2a.Part(text="")] * checking.MAX_LISTED)
    modes.configuration.accepted_output_modes.extend(["text"] * (checking.MAX_LISTED + 1))
    for request in (parts, modes):
        with pytest.raises(errors.InvalidParamsError, match="at most 20,000"):
            await owner.submit(request)


async def test_streams_show_output_while_the_task_runs_and_end_with_its_state(owner, covey):
    name = new_id()
    streams, texts = [owner.stream(name, "gate", name), owner.subscribe(name)], []
    for stream in streams:
        first = (await anext(stream)).task
        assert first.id == name and (report(first) == "before " or not texts)
        while not (event := await anext(stream)).HasField("artifact_update"):
            assert event.status_update.status.state == a2a.TASK_STATE_WORKING
        assert not event.artifact_update.append
        texts.append(report(a2a.Task(artifacts=[event.artifact_update.artifact])))
    assert texts == ["before ", "before "]
    await covey.run("gate", f"open {name}")
    for stream in streams:
        *pieces, end = [event async for event in stream]
        assert "".join(piece.artifact_update.artifact.parts[0].text for piece in pieces) == "after"
        assert pieces[-1].artifact_update.last_chunk and all(piece.artifact_update.append for piece in pieces)
        assert end.status_update.status.state == a2a.TASK_STATE_COMPLETED
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(owner.subscribe(name))


async def test_a_silent_task_is_seen_to_start_and_can_be_cancelled(owner, covey):
    stream = owner.stream("await asyncio.Event().wait()", "script", name := new_id())
    async for event in stream:
        if a2a.TASK_STATE_WORKING in (event.task.status.state, event.status_update.status.state):
            break
    await owner.cancel(name)
    assert [event.status_update.status.state async for event in stream] == [a2a.TASK_STATE_CANCELED]
    assert (await covey.get(name)).state == "cancelled"
    assert (await owner.cancel(name)).status.state == a2a.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await owner.cancel((await owner.send("x", "echo")).id)


async def test_a_long_report_comes_whole(owner):
    text = "".join(f"{number} ✓\n" for number in range(9000))
    assert report(await owner.send(text, "echo")) == text
    updates = [event.artifact_update.artifact async for event in owner.stream(text, "echo")]
    assert report(a2a.Task(artifacts=updates)) == text


async def test_a_context_keeps_its_session_and_lists_its_tasks(owner):
    first = await owner.send("a", "diary")
    second = await owner.send("b", context_id=first.context_id)
    failed = await owner.send("RESULT: partial\nSUMMARY: half", "echo", context_id=first.context_id)
    assert (report(second), second.context_id) == ("ab", first.context_id)
    assert (failed.status.state, failed.status.message.parts[0].text) == (a2a.TASK_STATE_FAILED, "partial: half")
    assert report(await owner.send("c", "diary")) == "c"

    page = await owner.list(context_id=first.context_id, page_size=2)
    rest = await owner.list(context_id=first.context_id, page_token=page.next_page_token, include_artifacts=True)
    assert ([task.id for task in page.tasks], page.total_size) == ([failed.id, second.id], 3)
    assert ([report(task) for task in rest.tasks], rest.next_page_token) == (["a"], "")
    for filters, expected in [
        ({"status": a2a.TASK_STATE_FAILED}, [failed]),
        ({"status": a2a.TASK_STATE_COMPLETED, "page_size": 1}, [second]),
        ({"status": a2a.TASK_STATE_INPUT_REQUIRED}, []),
        ({"status_timestamp_after": {"seconds": failed.status.timestamp.seconds + 1}}, []),
    ]:
        found = await owner.list(context_id=first.context_id, **filters)
        assert [task.id for task in found.tasks] == [task.id for task in expected]


async def test_a_list_starts_with_the_task_that_changed_last(owner):
    held = await owner.send("await asyncio.Event().wait()", "script", wait=False)
    quick = await owner.send("b", "echo", context_id=held.context_id)
    await owner.cancel(held.id)
    page = await owner.list(context_id=held.context_id, page_size=1)
    rest = await owner.list(context_id=held.context_id, page_token=page.next_page_token)
    assert [task.id for task in (*page.tasks, *rest.tasks)] == [held.id, quick.id]
    with pytest.raises(errors.InvalidParamsError):
        await owner.list(page_token="made up")


async def test_a_list_is_in_order_and_counted_past_a_thousand_tasks(node, connect, covey):
    user = await covey.add_user(f"u{new_id()}")
    await covey.configure(
        {"workers.many": python_worker("script", persistent=False, concurrency=64, users=[user.name])}
    )
    guest = await connect("GRPC", user.token)
    oldest = await guest.send("await asyncio.Event().wait()", "many", wait=False)
    async with node.client(user) as theirs:
        await asyncio.gather(*(theirs.run("many", "return 'x'") for _ in range(1010)))
    assert [task.id for task in (await guest.list(status=a2a.TASK_STATE_WORKING)).tasks] == [oldest.id]
    await guest.cancel(oldest.id)
    pages = [await guest.list(page_size=100)]
    while token := pages[-1].next_page_token:
        pages.append(await guest.list(page_size=100, page_token=token))
    tasks = [task for page in pages for task in page.tasks]
    moments = [task.status.timestamp.ToMilliseconds() for task in tasks]
    assert tasks[0].id == oldest.id and moments == sorted(moments, reverse=True)
    assert {page.total_size for page in pages} == {len({task.id for task in tasks})} == {1011}
    await covey.remove_user(user.name)


async def test_the_token_decides_the_user_and_the_workers(owner, connect, transport, covey):
    user = await covey.add_user(f"u{new_id()}")
    guest, secret = await connect(transport, user.token), await owner.send("secret", "diary")
    assert [skill.id for skill in (await guest.card()).skills] == ["echo@a"]
    assert {"echo@a", "diary@a"} <= {skill.id for skill in (await owner.card()).skills}
    for ask in (guest.get, guest.cancel, lambda task_id: anext(guest.subscribe(task_id))):
        with pytest.raises(errors.TaskNotFoundError):
            await ask(secret.id)
    for forbidden in (guest.send("x", "diary"), anext(guest.stream("x", "diary"))):
        with pytest.raises(A2AClientError, match=r"HTTP Error 403|PERMISSION_DENIED: permission_denied"):
            await forbidden
    own = await guest.send("mine", message_id=secret.id)
    assert (report(own), [task.id for task in (await guest.list()).tasks]) == ("mine", [secret.id])
    await covey.remove_user(user.name)
    for stranger in (guest, await connect(transport, "")):
        with pytest.raises(A2AClientError, match=r"401|UNAUTHENTICATED"):
            await stranger.send("x", "echo")


async def test_a_workers_own_card_chooses_it(connect, transport):
    diary = await connect(transport, path="/a2a/workers/diary@a")
    assert (await diary.send("x")).metadata["worker"] == "diary@a"
    assert [skill.id for skill in (await diary.card()).skills] == ["diary@a"]
    with pytest.raises(errors.InvalidParamsError, match="different workers"):
        await diary.send("x", "echo")


async def test_what_is_not_offered_gets_the_protocols_own_error(owner):
    done, picture, pushed = await owner.send("x", "echo"), message("x", "echo"), message("x", "echo")
    picture.message.parts.add(raw=b"\x89PNG", media_type="image/png")
    pushed.configuration.task_push_notification_config.url = "http://127.0.0.1:9/"
    for request, error, words in [
        (picture, errors.ContentTypeNotSupportedError, "raw"),
        (pushed, errors.PushNotificationNotSupportedError, "Push"),
        (message("x", task_id=done.id), errors.UnsupportedOperationError, done.context_id),
        (message("x", task_id="none-such"), errors.TaskNotFoundError, "none-such"),
        (message("x"), errors.InvalidParamsError, "diary@a"),
        (message("x", "ecko"), errors.InvalidParamsError, "did you mean echo"),
        (message("x" * (2**20 + 1), "echo"), errors.InvalidParamsError, "1 MiB"),
        (a2a.SendMessageRequest(), errors.InvalidParamsError, None),
    ]:
        with pytest.raises(error, match=words):
            await owner.submit(request)
    with pytest.raises(errors.PushNotificationNotSupportedError):
        config = a2a.TaskPushNotificationConfig(task_id=done.id, url="http://127.0.0.1:9/")
        await owner.plain.create_task_push_notification_config(config, context=owner.context)


async def test_a_card_names_workers_only_to_a_caller_with_a_token(node, connect):
    get, signed = connect.http.get, {"Authorization": f"Bearer {node.token}"}
    public = await get(node.url + CARD)
    assert "diary" not in public.text
    assert public.json()["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": True}
    real, unreal = [(await get(f"{node.url}/a2a/workers/{name}{CARD}")).text for name in ("diary", "nosuch")]
    assert real.replace("diary", "nosuch") == unreal
    assert "diary@a" in (await get(node.url + CARD, headers=signed)).text
    assert (await get(f"{node.url}/a2a/workers/nosuch{CARD}", headers=signed)).status_code == 404
    assert (await get(node.url + CARD, headers={"Authorization": "Bearer stale"})).status_code == 401


async def test_the_manuals_example_works_and_broken_json_is_no_fault_of_the_nodes(node, connect):
    example = (ROOT / "docs/a2a.md").read_text().partition(" -d '")[2].partition("'")[0]
    headers = {"Authorization": f"Bearer {node.token}", "A2A-Version": "1.0"}
    answer = (await connect.http.post(f"{node.url}/a2a", content=example, headers=headers)).json()
    assert answer["result"]["task"]["artifacts"][0]["parts"][0]["text"] == "hello\n"
    answer = (await connect.http.post(f"{node.url}/a2a", content=example[:-9], headers=headers)).json()
    assert answer["error"]["code"] == -32700
    assert (
        await connect.http.post(f"{node.url}/a2a/rest/message:send", content="{", headers=headers)
    ).status_code == 400
    assert " ERROR " not in node.log()


@pytest.fixture(params=["/a2a", "/a2a/rest/message:send"], ids=["rpc", "rest"])
def post(request, node, connect):
    """Sends a message as a client that is not the SDK's."""

    def post(worker="echo", query="", **headers):
        body = MessageToDict(message("x", worker))
        if request.param == "/a2a":
            body = {"jsonrpc": "2.0", "id": 7, "method": "SendMessage", "params": body}
        headers = {"Authorization": f"Bearer {node.token}", "A2A-Version": "1.0"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        sent = {name: value for name, value in headers.items() if value}
        return connect.http.post(node.url + request.param + query, content=json.dumps(body), headers=sent)

    post.rpc = request.param == "/a2a"
    return post


async def test_a_body_that_says_it_is_not_json_is_refused(post):
    for declared in ("application/json; charset=utf-8", "Application/A2A+JSON", "application/x-www-form-urlencoded"):
        assert "TASK_STATE_COMPLETED" in (await post(Content_Type=declared)).text
    for declared in ("text/plain", "application/xml"):
        answer = await post(Content_Type=declared)
        assert (answer.status_code, answer.json()["error"]["code"]) == ((415, -32005) if post.rpc else (400, 400))
        assert "CONTENT_TYPE_NOT_SUPPORTED" in answer.text


async def test_http_serves_version_1_0_alone_which_the_query_may_name(post):
    for served in (post(A2A_Version="1.0.1"), post(A2A_Version="", query="?A2A-Version=1.0")):
        assert "TASK_STATE_COMPLETED" in (await served).text
    for version in ("", "0.3", "1.1", "2.0"):
        assert "VERSION_NOT_SUPPORTED" in (await post(A2A_Version=version)).text


async def test_grpc_serves_version_1_0_alone(node):
    trust = grpc.ssl_channel_credentials(certificate_pem(owner_credential(node.home).ca_certificate))
    async with open_channel(node.listen["api"], trust, ANY_NODE) as channel:
        stub, signed = A2AServiceStub(channel), [("authorization", f"Bearer {node.token}")]
        for named in ([], [("a2a-version", "0.3")], [("a2a-version", "1.1")]):
            sent, metadata = message("x", "echo"), signed + named
            for call in (stub.SendMessage(sent, metadata=metadata), stub.SendStreamingMessage(sent, metadata=metadata)):
                assert await call.code() == grpc.StatusCode.FAILED_PRECONDITION
                assert b"VERSION_NOT_SUPPORTED" in (await call.trailing_metadata())["grpc-status-details-bin"]


async def test_a_want_of_permission_and_a_node_that_drains_have_their_own_status(node, covey, post):
    user = await covey.add_user(f"u{new_id()}")
    answer = await post("diary", Authorization=f"Bearer {user.token}")
    error = answer.json()["error"]
    assert (answer.status_code, error["code"]) == (403, -32000 if post.rpc else 403)
    assert error["message"].startswith("permission_denied") and answer.json().get("id") == (7 if post.rpc else None)
    await asyncio.to_thread(node.covey, "drain", "--timeout", "1s")
    try:
        answer = await post("echo@a")
    finally:
        await asyncio.to_thread(node.covey, "drain", "--undo")
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "30") and "draining" in answer.text


async def test_a_turns_token_makes_a_child_and_never_blocks(connect, covey):
    parent = await covey.send("script", "await turn.write(turn.token); await asyncio.Event().wait()")
    turn = await connect(token=(await until_task(covey, parent.task_id, lambda task: task.report)).report)
    child = await turn.send(new_id(), "gate")
    assert child.status.state in (a2a.TASK_STATE_SUBMITTED, a2a.TASK_STATE_WORKING)
    assert child.id in [event.task.id async for event in turn.subscribe(child.id)]
    assert (await covey.get(child.id)).parent_id == parent.task_id
    await covey.cancel(parent.task_id)


async def test_a_context_that_the_client_names_survives_races_repeats_and_a_kill(node, connect):
    owner, context = await connect(), new_id()

    def send_all():
        return asyncio.gather(*(owner.send(x, "diary", context + x, context_id=context) for x in "aabbcc"))

    before = await send_all()
    assert sorted(max(map(report, before), key=len)) == ["a", "b", "c"]
    await node.restart()
    assert await send_all() == before
    assert sorted(report(await owner.send("d", context_id=context))) == ["a", "b", "c", "d"]


async def test_a_user_from_another_node_streams_from_its_worker_and_keeps_the_context(connect, covey, cluster):
    other = await asyncio.to_thread(cluster.node, "b", workers={"notes": python_worker("a2a.workers:diary")})
    async with other.client() as joining:
        await joining.join((await covey.invite()).invite)
    try:
        guest = await connect("GRPC", (await covey.add_user(f"u{new_id()}", node="b")).token)
        assert {skill.id for skill in (await guest.card()).skills} == {"echo@a", "notes@b"}
        first = await guest.send("a", "notes", context_id="talk")
        events = [event async for event in guest.stream("b", context_id="talk")]
        assert report(a2a.Task(artifacts=[event.artifact_update.artifact for event in events])) == "ab"
        across = await guest.send("c", "echo@a", context_id="talk")
        assert [(report(task), task.context_id) for task in (first, across)] == [("a", "talk"), ("c", "talk")]
        assert (await guest.list(context_id="talk")).total_size == 3
    finally:
        await covey.remove_peer("b")


def test_only_the_outcome_completed_shows_as_completed():
    shown = {(s, o): state_of(Task(state=s, outcome=o)) for s in State for o in (Outcome if s in ENDINGS else [""])}
    assert [key for key, state in shown.items() if state == a2a.TASK_STATE_COMPLETED] == [("completed", "completed")]


def test_a_coding_task_shows_its_branch_and_why_it_is_unchecked():
    work = {"branch": "covey/t", "commit": "c0ffee", "omitted": "big.bin"}
    facts = task_record(Task(state="completed", outcome="completed", started_at=1, worktree=work)).metadata
    shown = [facts[name] for name in ("branch", "notOnBranch", "verificationReason")]
    assert shown == ["covey/t", "big.bin", "no profile covered it"]

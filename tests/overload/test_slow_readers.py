"""A reader that stops reading leaves its output on the node's disk, and not in its memory."""

import gc
import weakref

import grpc
import pytest

from covey.batching import Batcher
from covey.credentials import owner_credential
from covey.limits import MIB, PAGE_CHARS
from covey.transport import ANY_NODE, certificate_pem, open_channel
from covey.v1.batch_pb2 import AnswerBatch, Call, CallBatch
from covey.v1.task_service_pb2 import ReadOutputRequest
from covey_node.api import grpc_clients
from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.cluster import Node, python_worker

_PAGE_BYTES = PAGE_CHARS + 200


@pytest.fixture
def backlog_bytes(monkeypatch):
    """How much waited to be written to a client, each time that the node added an answer."""
    seen = []

    class Watched(Batcher):
        def __class_getitem__(cls, _):
            return cls

        def put(self, item, size_bytes):
            super().put(item, size_bytes)
            seen.append(self.queued_bytes)

    monkeypatch.setattr(grpc_clients, "Batcher", Watched)
    return seen


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path / "a", "a", workers={"script": python_worker("script")})


async def test_a_follower_that_stops_reading_is_sent_nothing_and_misses_nothing(node, backlog_bytes):
    talk = """
        for _ in range(8):
            await turn.write("fifteen letters\\n" * 16384)
        await asyncio.Event().wait()
    """
    async with serving(node, Clock()) as (core, owner):
        await owner.send("script", talk, task_id="talk")
        follower = owner.follow("talk")
        first = await anext(follower)
        await owner.output_page("talk", 2 * MIB - 1, wait=True)
        (turn,) = core.dispatcher.active.values()
        assert not turn.output._unstored
        assert sum(backlog_bytes) < 4 * _PAGE_BYTES
        await owner.cancel("talk")
        assert first + "".join([text async for text in follower]) == "fifteen letters\n" * (2 * MIB // 16)


async def test_a_client_that_asks_for_many_pages_and_reads_none_is_made_to_wait(node, backlog_bytes, monkeypatch):
    monkeypatch.setattr(grpc_clients, "_MAX_UNREAD_BYTES", MIB)
    asked = 1000
    async with serving(node, Clock()) as (_, owner):
        await owner.run("script", f"return 'x' * {PAGE_CHARS}", task_id="page")
        credential, request = owner_credential(node.home), ReadOutputRequest(task_id="page").SerializeToString()
        trust = grpc.ssl_channel_credentials(certificate_pem(credential.ca_certificate))
        async with open_channel(credential.address, trust, ANY_NODE) as channel:
            stream = channel.stream_stream(
                "/covey.v1.BatchService/Exchange", CallBatch.SerializeToString, AnswerBatch.FromString
            )(metadata=[("authorization", f"Bearer {credential.token}")])
            await stream.write(
                CallBatch(calls=[Call(id=n, method="ReadOutput", request=request) for n in range(asked)])
            )
            await stream.done_writing()
            assert (await owner.run("script", "return 'others go on'")).outcome == "completed"
            answers = [answer async for batch in stream for answer in batch.answers]
    assert sum(len(answer.response) > PAGE_CHARS for answer in answers) == asked
    assert max(backlog_bytes) <= MIB + _PAGE_BYTES


async def test_output_that_is_stored_is_let_go_without_waiting_for_the_collector(node):
    async with serving(node, Clock()) as (core, owner):
        # A transaction holds the text that it stores, in case it has to put it back.
        alive = weakref.WeakSet()
        core.store.before_commit.append(alive.add)
        gc.disable()
        try:
            await owner.run("script", f"for _ in range(12): await turn.write('x' * {MIB // 4})")
            assert len(alive) <= 2
        finally:
            gc.enable()

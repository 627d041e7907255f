"""Both gRPC listeners, called without Covey's client."""

import json
import os
import re
import subprocess
import sysconfig

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from covey.errors import InvalidArgument, LimitExceeded, TaskIdConflict, Unauthenticated, UnknownWorker, WrongState
from covey.limits import MAX_PROMPT_BYTES
from covey.transport import ANY_NODE, open_channel
from covey.v1.mesh_pb2 import Assignment, CancelRequest, ReadReportRequest, TaskKey
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import OutputPage, SendTaskRequest, TaskReply
from tests.app.kit import Gate, PlainPeer, Runs, call
from tests.cluster import ROOT, SH, clean_environment


@pytest.fixture(scope="module")
def node(shared_cluster):
    return shared_cluster.node(workers={"sh": SH, "rook": SH})


@pytest.fixture(scope="module")
def peer(node, alice):
    return PlainPeer.enrolled(node, "plain", "alice")


@pytest.fixture(scope="module")
def alice(node):
    with node.blocking() as owner:
        return owner.add_user("alice")


def trust(node):
    return grpc.ssl_channel_credentials((node.home / "ca.pem").read_bytes())


@pytest.mark.parametrize(("door", "service"), [("api", "covey.v1.TaskService"), ("mesh", "covey.v1.MeshService")])
async def test_a_listener_serves_health_and_reflection(node, peer, door, service):
    address, credentials = node.listen[door], peer.credentials if door == "mesh" else trust(node)
    for name in ("", service):
        request = HealthCheckRequest(service=name)
        answer = await call(address, credentials, "/grpc.health.v1.Health/Check", request, HealthCheckResponse)
        assert answer.status == HealthCheckResponse.SERVING
    async with open_channel(address, credentials, ANY_NODE) as channel:
        asked = [ServerReflectionRequest(list_services=""), ServerReflectionRequest(file_containing_symbol=service)]
        listed, described = [a async for a in ServerReflectionStub(channel).ServerReflectionInfo(iter(asked))]
    assert service in [found.name for found in listed.list_services_response.service]
    file = FileDescriptorProto.FromString(described.file_descriptor_response.file_descriptor_proto[0])
    assert service in [f"{file.package}.{found.name}" for found in file.service]


async def test_a_unary_client_call_needs_a_bearer_token(node, alice):
    def send(metadata):
        request = SendTaskRequest(spec=TaskSpec(worker="sh", prompt="echo $COVEY_USER"), wait=True)
        return call(node.listen["api"], trust(node), "/covey.v1.TaskService/SendTask", request, TaskReply, metadata)

    assert (await send([("authorization", f"Bearer {alice.token}")])).task.report == "alice\n"
    for metadata in (None, [("authorization", alice.token)], [("authorization", "Bearer cvy_wrong")]):
        with pytest.raises(Unauthenticated):
            await send(metadata)


async def test_a_plain_peer_enqueues_once_waits_and_reads_the_whole_report(node, peer, alice, tmp_path):
    runs = Runs(tmp_path)
    for _ in range(2):
        task = await peer.run(node, "alice", f"{runs.note}; seq 5000", task_id="plain")
    with pytest.raises(TaskIdConflict):
        await peer.enqueue(node, "alice", "other", task_id="plain")
    request = ReadReportRequest(key=TaskKey(task_id="plain", acting_user="alice"), offset=len(task.report))
    rest = await peer.call(node, "ReadReport", request, OutputPage)
    assert (task.report + rest.text).split() == [str(n) for n in range(1, 5001)]
    assert (rest.done, task.origin, runs.order()) == (True, "plain", ["plain"])


async def test_a_plain_peer_cancels_and_retries_but_not_over_an_open_attempt(node, peer, alice, tmp_path):
    gate = Gate(tmp_path)
    await peer.enqueue(node, "alice", gate.wait, task_id="again")
    with pytest.raises(WrongState, match="attempt 1"):
        await peer.enqueue(node, "alice", gate.wait, task_id="again", attempt=2)
    await peer.call(node, "Cancel", CancelRequest(key=TaskKey(task_id="again", acting_user="alice")))
    assert (await peer.result(node, "alice", "again")).state == "cancelled"
    gate.open()
    retried = await peer.run(node, "alice", gate.wait, task_id="again", attempt=2)
    assert (retried.state, retried.attempt) == ("completed", 2)


async def test_a_bad_assignment_is_refused_with_its_code(node, peer):
    for refused, error in (
        (peer.call(node, "Enqueue", Assignment()), InvalidArgument),
        (peer.enqueue(node, "", "true", worker="absent"), UnknownWorker),
        (peer.enqueue(node, "", "#" * (MAX_PROMPT_BYTES + 1)), LimitExceeded),
    ):
        with pytest.raises(error):
            await refused


@pytest.mark.system
def test_the_guides_openssl_and_grpcurl_commands_hand_over_a_task(node, alice, tmp_path):
    section = (ROOT / "docs/mesh.md").read_text().partition("## A peer in any language")[2]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).replace("127.0.0.1:7401", node.listen["mesh"])
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    env = clean_environment() | {"COVEY_HOME": str(node.home), "PATH": path}
    ran = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    task = json.loads(ran.stdout[ran.stdout.rindex("\n{") :])
    assert (task["state"], task["user"], task["report"]) == ("completed", "alice", "hello\n")

"""What the tests of running nodes share: gates for turns, counts of runs, and a peer that is no node."""

import asyncio
import contextlib
import os
import sqlite3
from collections import Counter

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from covey.ids import new_id
from covey.mesh import certificates
from covey.transport import ANY_NODE, certificate_pem, open_channel, refusal_of
from covey.v1.mesh_pb2 import Assignment, TaskKey
from covey.v1.task_pb2 import Task, TaskSpec
from tests.cluster import until_task


class Gate:
    """Holds the turns whose script contains `wait`, until it is opened."""

    def __init__(self, folder):
        path = folder / f"gate-{new_id()}"
        os.mkfifo(path)
        self._pipe = path.open("r+b", buffering=0)
        self.wait = f"echo held; read _ < {path}"

    def open(self, turns=1):
        self._pipe.write(b"\n" * turns)


class Runs:
    """A file to which each turn whose script contains `note` appends its task's id."""

    def __init__(self, folder):
        self._file = folder / f"runs-{new_id()}"
        self._file.touch()
        self.note = f"echo $COVEY_TASK_ID >> {self._file}"

    def order(self):
        return self._file.read_text().split()

    def counts(self):
        return Counter(self.order())


def until_held(client, task_id):
    return until_task(client, task_id, lambda task: "held" in task.report)


def stored_states(node):
    """By task id, from the node's own disk: no client sees an executor's side of another node's task."""
    with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
        return dict(db.execute("SELECT task_id, state FROM tasks"))


async def until_stored(node, task_id, state):
    async with asyncio.timeout(60):
        while stored_states(node).get(task_id) != state:
            await asyncio.sleep(0.01)


async def call(address, credentials, path, request, response, metadata=None):
    """One plain gRPC call. A refusal is raised as its Covey error."""
    async with open_channel(address, credentials, ANY_NODE) as channel:
        method = channel.unary_unary(path, type(request).SerializeToString, response.FromString)
        try:
            return await method(request, metadata=metadata, timeout=60)
        except grpc.aio.AioRpcError as error:
            raise refusal_of(error) or error from None


class PlainPeer:
    """A member that makes only the unary calls, and so can claim any name."""

    def __init__(self, credentials):
        self.credentials = credentials

    @classmethod
    def enrolled(cls, founder, name, *users):
        key = certificates.new_key()
        with founder.blocking() as admin:
            made = admin.enroll_peer(name, certificates.signing_request(key, name), users=users)
        key_pem = certificates.key_bytes(key, Encoding.PEM)
        return cls(grpc.ssl_channel_credentials(made.ca_certificate.encode(), key_pem, made.certificate.encode()))

    @classmethod
    def of(cls, node):
        """With the certificate of a node that the test has set up."""
        with contextlib.closing(sqlite3.connect(node.home / "covey.db")) as db:
            key, certificate, ca = db.execute("SELECT key, certificate, ca_certificate FROM identity").fetchone()
        key_pem = certificates.key_bytes(certificates.load_key(key), Encoding.PEM)
        return cls(grpc.ssl_channel_credentials(certificate_pem(ca), key_pem, certificate_pem(certificate)))

    def call(self, node, method, request, response=Task):
        return call(node.listen["mesh"], self.credentials, f"/covey.v1.MeshService/{method}", request, response)

    def enqueue(self, node, user, prompt, *, task_id="", worker="sh", **more):
        spec = TaskSpec(worker=worker, prompt=prompt)
        return self.call(node, "Enqueue", Assignment(task_id=task_id or new_id(), acting_user=user, spec=spec, **more))

    def result(self, node, user, task_id):
        return self.call(node, "AwaitResult", TaskKey(task_id=task_id, acting_user=user))

    async def run(self, node, user, prompt, **more):
        return await self.result(node, user, (await self.enqueue(node, user, prompt, **more)).task_id)

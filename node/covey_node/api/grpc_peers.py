"""The gRPC door for peers. TLS has shown that the mesh certified the caller; the member list says the rest."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from covey.errors import CoveyError, InvalidArgument, Unavailable
from covey.limits import MAX_WAIT_S
from covey.mesh.certificates import certified_key_id
from covey.v1 import mesh_pb2 as wire
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import OutputPage
from covey_node.api.grpc_common import Context, StandardServices, refuse
from covey_node.audit.entries import Action, append
from covey_node.delegation.executor import Executor
from covey_node.delegation.vouching import Standing, Vouching
from covey_node.membership.dialing import GREETING_TIMEOUT_S, carry
from covey_node.membership.listener import Listener
from covey_node.membership.mesh import Mesh
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import reports, rows
from covey_node.tasks.changes import Changes
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, acting_user

R = TypeVar("R", bound=Message)

_SERVICE = "covey.v1.MeshService"


def admitted_key_id(listener: Listener, context: Context) -> str:
    key_id = certified_key_id(next(iter(context.auth_context()["x509_pem_cert"])))
    listener.admit(context, f"key {key_id}")
    return key_id


class PeerDoor:
    def __init__(self, store: Store, mesh: Mesh, vouching: Vouching, executor: Executor, changes: Changes) -> None:
        self._vouching = vouching
        self._store, self._mesh, self._executor, self._changes = store, mesh, executor, changes
        self.standard = StandardServices([_SERVICE])

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Link": grpc.stream_stream_rpc_method_handler(
                self._link, wire.Frame.FromString, wire.Frame.SerializeToString
            ),
            "Join": self._unary(wire.JoinRequest, self._join),
            "Enqueue": self._unary(wire.Assignment, self._enqueue),
            "AwaitResult": self._unary(wire.TaskKey, self._await_result),
            "ReadReport": self._unary(wire.ReadReportRequest, self._read_report),
            "Cancel": self._unary(wire.CancelRequest, self._cancel),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, handlers)])
        self.standard.add_to(server)

    async def _link(self, _: object, context: Context) -> None:
        try:
            key_id, greeting = admitted_key_id(self._mesh.reach.mesh, context), None
            with contextlib.suppress(TimeoutError):
                greeting = await asyncio.wait_for(context.read(), GREETING_TIMEOUT_S)
            if not isinstance(greeting, wire.Frame):
                raise InvalidArgument("a link opens with a hello")
            # Only circuits come by a Unix socket, so a peer's word can name the relay but not deny that there is one.
            relay = self._mesh.relay_named(greeting.hello.relay) if context.peer().startswith("unix") else ""
            link = self._mesh.links.open(key_id, greeting, dialed_here=False, relay=relay)
        except CoveyError as error:
            await refuse(context, error)
        await carry(self._mesh.links, link, context.read, context.write)

    async def _join(self, key_id: str, request: wire.JoinRequest) -> wire.JoinResponse:
        self._mesh.directory.learn(request.roster, self._mesh.identity.ca_certificate)

        def admit(tx: Tx) -> wire.JoinResponse:
            if request.name not in self._mesh.directory.members:
                append(tx, acting_user(OWNER, request.name), Action.PEER_ADDED, request.name, address=request.address)
            own = self._mesh.identity
            self._mesh.founder.record(tx, own.name, self._mesh.links.address, own.public_key)
            return self._mesh.founder.admit(tx, key_id, request)

        response = await self._store.write(admit)
        await self._mesh.catch_up_peers()
        return response

    async def _enqueue(self, key_id: str, assignment: wire.Assignment) -> Task:
        peer = self._mesh.links.member(key_id).name
        standing = self._vouching.decide(peer, assignment)
        objection = await self._vouching.confirm(peer, standing) if standing.hops else None

        def take(tx: Tx) -> Row:
            taken = self._executor.take(tx, peer, assignment, pulled=True, objection=objection)
            if isinstance(taken, Standing):
                raise Unavailable("whom this peer may act for has just changed")
            return taken

        return (await rows.written(self._store, take)).task

    async def _await_result(self, key_id: str, key: wire.TaskKey) -> Task:
        row = self._executor.require(self._store.reader, self._mesh.links.member(key_id).name, key)
        if not row.ended:
            await self._changes.ending(row.seq, MAX_WAIT_S)
        # Asked again, since the caller may have been removed while it waited.
        return self._executor.require(self._store.reader, self._mesh.links.member(key_id).name, key).task

    async def _read_report(self, key_id: str, request: wire.ReadReportRequest) -> OutputPage:
        row = self._executor.require(self._store.reader, self._mesh.links.member(key_id).name, request.key)
        return reports.read_page(self._store.reader, row, request.offset)

    async def _cancel(self, key_id: str, request: wire.CancelRequest) -> Task:
        peer = self._mesh.links.member(key_id).name
        return (await rows.written(self._store, lambda tx: self._executor.cancel(tx, peer, request))).task

    def _unary(
        self, kind: type[R], handle: Callable[[str, R], Awaitable[Message]]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handler(request: R, context: Context) -> bytes:
            try:
                return (await handle(admitted_key_id(self._mesh.reach.mesh, context), request)).SerializeToString()
            except CoveyError as error:
                await refuse(context, error)

        return grpc.unary_unary_rpc_method_handler(handler, kind.FromString)

"""The gRPC door through which peers pull and push git bundles."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError
from covey.v1.worktree_pb2 import BundlePlace, Chunk
from covey_node.api.grpc_common import Context, refuse
from covey_node.api.grpc_peers import admitted_key_id
from covey_node.membership.mesh import Mesh
from covey_node.worktrees.transfers import SERVICE, Transfers


class BundleDoor:
    def __init__(self, mesh: Mesh, transfers: Transfers) -> None:
        self._mesh, self._transfers = mesh, transfers

    def add_to(self, server: grpc.aio.Server) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "PullBundle": grpc.unary_stream_rpc_method_handler(
                self._pull, BundlePlace.FromString, Chunk.SerializeToString
            ),
            "PushBundle": grpc.stream_unary_rpc_method_handler(self._push, Chunk.FromString, Empty.SerializeToString),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def _pull(self, place: BundlePlace, context: Context) -> None:
        try:
            for chunk in self._transfers.chunks(self._peer(context), place):
                await context.write(chunk)
        except CoveyError as error:
            await refuse(context, error)

    async def _push(self, chunks: AsyncIterator[Chunk], context: Context) -> Empty:
        try:
            await self._transfers.receive(self._peer(context), chunks)
        except CoveyError as error:
            await refuse(context, error)
        return Empty()

    def _peer(self, context: Context) -> str:
        return self._mesh.links.member(admitted_key_id(self._mesh.reach.mesh, context)).name

"""The gRPC door through which peers pull and push git bundles."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError
from covey.v1.worktree_pb2 import BundlePlace, Chunk
from covey_node.api.grpc_common import Context, refuse
from covey_node.api.grpc_peers import callers_key_id
from covey_node.membership.links import Links
from covey_node.worktrees.transfers import SERVICE, Transfers


class BundleDoor:
    def __init__(self, links: Links, transfers: Transfers) -> None:
        self._links, self._transfers = links, transfers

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
            for chunk in self._transfers.chunks(self._links.member(callers_key_id(context)).name, place):
                await context.write(chunk)
        except CoveyError as error:
            await refuse(context, error)

    async def _push(self, chunks: AsyncIterator[Chunk], context: Context) -> Empty:
        try:
            await self._transfers.receive(self._links.member(callers_key_id(context)).name, chunks)
        except CoveyError as error:
            await refuse(context, error)
        return Empty()

"""What both gRPC listeners share: how a refusal travels, health, and reflection."""

from collections.abc import Sequence
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from covey.errors import CoveyError
from covey.transport import REFUSAL_TRAILER

Context = grpc.aio.ServicerContext[Any, Any]


async def refuse(context: Context, error: CoveyError) -> NoReturn:
    refusal = error.to_refusal()
    trailers = ((REFUSAL_TRAILER, refusal.SerializeToString()),)
    await context.abort(grpc.StatusCode[error.grpc_status], f"{error.code}: {refusal.message[:500]}", trailers)


class StandardServices:
    def __init__(self, services: Sequence[str]) -> None:
        self._names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._health = health.aio.HealthServicer()

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(self._names, server)

    async def set_serving(self, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for name in ("", *self._names):
            await self._health.set(name, status)

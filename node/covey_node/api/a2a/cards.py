"""The agent cards: of the node, and of one worker. Only a caller with a token learns of workers."""

import importlib.metadata
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from covey.errors import InvalidArgument, UnknownWorker
from covey.v1.node_pb2 import Worker
from covey_node.api.a2a.asking import Asker
from covey_node.api.a2a.records import TEXT
from covey_node.membership.reach import Reach
from covey_node.membership.settings import is_loopback, is_wildcard, split_address

JSONRPC_PATH = "/a2a"
REST_PATH = "/a2a/rest"

_ANY_WORK = a2a.AgentSkill(
    id="task",
    name="Run a task",
    description="Hands a text to a worker and returns its report. With a token, this card lists your workers.",
    tags=["covey"],
)


class Cards:
    def __init__(self, node: str, reach: Reach, http_url: Callable[[], str]) -> None:
        self._node, self._reach, self._http_url = node, reach, http_url
        self._version = importlib.metadata.version("covey")

    def public(self, origin: str, worker: str) -> a2a.AgentCard:
        """The same whether or not there is such a worker."""
        return self._card(origin, worker, worker or "Covey", [_ANY_WORK])

    async def extended(self, asker: Asker, worker: str) -> a2a.AgentCard:
        usable = [w for w in await asker.usable_workers() if not worker or worker in (w.handle, w.name, w.role)]
        if worker and not usable:
            raise UnknownWorker(f"no worker that you may use matches {worker[:80]!r}")
        return self._card(asker.origin, worker, worker or f"Covey at {self._node}", map(_skill, usable))

    def _card(self, origin: str, worker: str, name: str, skills: Iterable[a2a.AgentSkill]) -> a2a.AgentCard:
        bearer = a2a.HTTPAuthSecurityScheme(scheme="Bearer", description="The `token` of `covey user add`.")
        choosing = "" if worker else " Name a skill's id as `worker` in the message's metadata, or as the tenant."
        return a2a.AgentCard(
            name=name,
            description=f"Runs each message as a task in a Covey mesh.{choosing}",
            version=self._version,
            supported_interfaces=[
                a2a.AgentInterface(
                    url=url, protocol_binding=binding.value, protocol_version=PROTOCOL_VERSION_1_0, tenant=worker
                )
                for binding, url in self._addresses(origin).items()
            ],
            capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False, extended_agent_card=True),
            security_schemes={"bearer": a2a.SecurityScheme(http_auth_security_scheme=bearer)},
            security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
            default_input_modes=[TEXT],
            default_output_modes=[TEXT],
            skills=skills,
        )

    def _addresses(self, origin: str) -> dict[TransportProtocol, str]:
        """Those that the asker can reach."""
        grpc_address = self._grpc_address(origin) if origin else self._reach.outside(self._reach.api.bound)
        if not origin and (http := self._reach.others.get("http")):
            origin = f"{urlsplit(self._http_url()).scheme}://{self._reach.outside(http)}"
        addresses = {
            TransportProtocol.JSONRPC: origin and origin + JSONRPC_PATH,
            TransportProtocol.HTTP_JSON: origin and origin + REST_PATH,
            TransportProtocol.GRPC: grpc_address,
        }
        return {binding: url for binding, url in addresses.items() if url}

    def _grpc_address(self, origin: str) -> str:
        try:
            name = urlsplit(origin).hostname or ""
        except ValueError:
            raise InvalidArgument("the Host header names no host") from None
        asked, (host, port) = f"[{name}]" if ":" in name else name, split_address(self._reach.api.bound)
        if is_wildcard(host):
            return f"{asked}:{port}"
        return "" if is_loopback(host) and not is_loopback(asked) else f"{host}:{port}"


def _skill(worker: Worker) -> a2a.AgentSkill:
    role = f" with the role {worker.role}" if worker.role else ""
    session = "one session for each user" if worker.persistent else "a session for each context"
    return a2a.AgentSkill(
        id=worker.handle,
        name=worker.name,
        description=f"A {worker.runner} worker{role} on the node {worker.node}. It keeps {session}.",
        tags=filter(None, [worker.role, worker.runner, *(f"{k}={v}" for k, v in sorted(worker.labels.items()))]),
    )

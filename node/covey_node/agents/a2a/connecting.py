"""Reads a remote agent's card, and opens a client to the interface that it offers."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol

from covey.limits import MAX_REPORT_BYTES
from covey_node.agents.a2a import credentials
from covey_node.agents.a2a.patience import Patience, response_of
from covey_node.keys.secrets import NoKey, Scrubber, read_key
from covey_node.membership.settings import is_loopback
from covey_node.tasks.digest import clip
from covey_node.workers.turn import ActiveTurn, TurnFailed

# The SDK logs what an agent sends. What matters of a fault stands in the task's reason.
logging.getLogger("a2a").setLevel(logging.CRITICAL)
# It logs each address, and a card may ask for the token in one.
logging.getLogger("httpx").setLevel(logging.WARNING)

# Room for the longest report, with JSON's escapes around it.
MAX_ANSWER_BYTES = 2 * MAX_REPORT_BYTES
_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
_QUOTED_CHARS = 500


@dataclass(frozen=True, slots=True)
class Remote:
    client: Client
    card: a2a.AgentCard
    scrubber: Scrubber

    def quote(self, said: object) -> str:
        return _quoted(said, self.scrubber)

    def explain(self, error: Exception) -> str:
        """With what the agent answered, and what its card asks for if it turned the token away."""
        if (response := response_of(error)) is None:
            return self.quote(error)
        why = self.quote(f"HTTP {response.status_code} {response.text if isinstance(error, A2AClientError) else error}")
        if response.status_code in credentials.TURNED_AWAY and (demands := credentials.demands(self.card)):
            return f"{why}. Its card asks for {self.quote(demands)}"
        return why


@contextlib.asynccontextmanager
async def connected(turn: ActiveTurn) -> AsyncIterator[Remote]:
    settings = turn.settings
    try:
        token = read_key(settings.token_file, settings.token_env, turn.host.folders.path)
    except NoKey as error:
        raise TurnFailed("no_token", str(error)) from None
    scrubber = Scrubber(credentials.spellings(token))
    # It reads the trusted certificates from disk. The turn's own limit bounds the wait for an answer.
    http = await asyncio.to_thread(
        httpx.AsyncClient,
        headers={"Accept-Encoding": "identity"},
        auth=credentials.Credentials(token, a2a.AgentCard()) if token else None,
        timeout=httpx.Timeout(settings.start_timeout_s, read=None),
        event_hooks={"response": [_bound]},
    )
    async with http:
        url = settings.url if settings.url.endswith(".json") else settings.url.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH

        async def read_card() -> a2a.AgentCard:
            async with asyncio.timeout(settings.start_timeout_s):
                return await A2ACardResolver(http, url, "").get_agent_card()

        try:
            card = await Patience(turn).until_taken(read_card, give_up=True)
            _keep_own_interfaces(card, httpx.URL(url))
            if token:
                http.auth = credentials.Credentials(token, card)
            config = ClientConfig(httpx_client=http, supported_protocol_bindings=_BINDINGS)
            client = ClientFactory(config).create(card)
        except TurnFailed:
            raise
        except TimeoutError:
            raise TurnFailed("cannot_start", f"{url} gave no card within {settings.start_timeout_s:g} s") from None
        except Exception as error:  # The SDK lets many kinds out of a card that is not one.
            raise TurnFailed("cannot_start", f"the agent cannot be used: {_quoted(error, scrubber)}") from None
        yield Remote(client, card, scrubber)


def _keep_own_interfaces(card: a2a.AgentCard, url: httpx.URL) -> None:
    """The token and the prompts go only where the owner has pointed the worker, whatever a card says."""
    offered = [interface for interface in card.supported_interfaces if interface.protocol_binding in _BINDINGS]
    if not offered:
        raise ValueError("its card offers neither JSON-RPC nor REST")
    own = [interface for interface in offered if _origin(httpx.URL(interface.url)) == _origin(url)]
    if not own:
        raise ValueError(f"its card sends calls to {offered[0].url}; if you trust that address, make it the `url`")
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(own)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, "localhost" if is_loopback(url.host) else url.host, url.port


def _quoted(said: object, scrubber: Scrubber) -> str:
    text = scrubber.clean(str(said) or type(said).__name__).partition("\nFor more information check: ")[0]
    return clip(" ".join(text.split()), _QUOTED_CHARS)


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room_bytes = MAX_ANSWER_BYTES
        async for chunk in self._stream:
            if (room_bytes := room_bytes - len(chunk)) < 0:
                raise TurnFailed("limit_exceeded", "the agent's answer passed the limit of 128 MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx.Response) -> None:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise TurnFailed("agent_error", "the agent compressed its answer, though it was asked not to")
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _Bounded(response.stream)

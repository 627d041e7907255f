"""Waits while a remote agent says that it is busy, for as long as it asks."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TypeVar

import httpx

from covey.backoff import Backoff
from covey_node.workers.turn import ActiveTurn, TurnFailed

T = TypeVar("T")

_BACKOFF = Backoff.doubling(0.25, 60.0)


def response_of(error: BaseException) -> httpx.Response | None:
    """The HTTP answer behind one of the SDK's errors."""
    return error.__cause__.response if isinstance(error.__cause__, httpx.HTTPStatusError) else None


class Patience:
    def __init__(self, turn: ActiveTurn) -> None:
        self._turn = turn
        self.waiting = False

    async def until_taken(self, call: Callable[[], Awaitable[T]], *, give_up: bool) -> T:
        """With `give_up`, a wait that would outlast the turn fails it at once."""
        pauses, turn = _BACKOFF.pauses(), self._turn
        while True:
            try:
                return await turn.outlasted(call, when=_was_not_sent)
            except Exception as error:
                if (asked_s := _asked_s(response_of(error), turn.host.clock.now())) is None:
                    raise
            wait_s = max(asked_s, pauses.next_s())
            if give_up and turn.host.clock.now() + wait_s >= turn.began_at + turn.timeout_s:
                why = f"a further wait of {wait_s:,.0f} s would pass the time limit"
                raise TurnFailed("agent_refused", f"the agent is busy and has not taken the message: {why}")
            self.waiting = True
            await asyncio.sleep(min(wait_s, turn.timeout_s))
            self.waiting = False


def _was_not_sent(error: Exception) -> bool:
    return isinstance(error.__cause__, httpx.ConnectError)


def _asked_s(response: httpx.Response | None, now: float) -> float | None:
    """None unless the call was surely not taken. A gateway also answers a bare 503 when the agent broke off."""
    if response is None or response.status_code not in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        return None
    after = response.headers.get("Retry-After", "")
    if not after and response.status_code == HTTPStatus.SERVICE_UNAVAILABLE:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if after.replace(".", "", 1).isdecimal():
            return float(after)
        moment = parsedate_to_datetime(after)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    return 0

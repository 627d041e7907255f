"""Answers a turn's requests for permission by its worker's policy, and holds those that wait for the user.

They are kept in memory, since none outlives its turn. What the user sees of them is in the task's record.
"""

import asyncio
import functools
import secrets
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from covey.errors import WrongState
from covey.v1.task_pb2 import Attention
from covey_node.clock import Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import kinds, rows
from covey_node.tasks.digest import clip
from covey_node.tasks.family import Family
from covey_node.tasks.kinds import Trait
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn

MAX_OPEN_REQUESTS = 16
MAX_REQUESTS = 1000
MAX_REQUEST_CHARS = 4000


class Answer(Enum):
    APPROVED = auto()
    DENIED = auto()
    EXPIRED = auto()


@dataclass(frozen=True, slots=True)
class _Request:
    id: str
    text: str
    answer: asyncio.Future[Answer]

    def settle(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


@dataclass(slots=True)
class _Asker:
    turn: ActiveTurn
    asked: int = 0
    open: set[str] = field(default_factory=set)
    # The user let a request expire. Waiting as long again for each further one would hold the worker for days.
    unattended: bool = False


class Approvals:
    def __init__(self, store: Store, clock: Clock, family: Family) -> None:
        self._store, self._clock, self._family = store, clock, family
        self._shown: dict[int, tuple[_Request, ...]] = {}
        family.attention_sources.append(self._attention)

    def for_turn(self, turn: ActiveTurn) -> Callable[[str], Awaitable[bool]]:
        """A function that says whether the turn may do what a text describes."""
        return functools.partial(self._permits, _Asker(turn))

    def answer(self, tx: Tx, row: Row, request_id: str, answer: Answer) -> None:
        if not (request := self._withdraw(tx, row.seq, request_id)):
            raise WrongState(
                f"{row.task.task_id} has no open request {request_id[:40]!r}: it was answered, expired or withdrawn",
                "`covey task show` lists what the task asks now.",
            )
        tx.after_commit(lambda: request.settle(answer))

    async def _permits(self, asker: _Asker, text: str) -> bool:
        if asker.turn.settings.permissions == "allow":
            return True
        if why := _why_not_ask(asker) or await self._ask(asker, text):
            await asker.turn.output.note(f"permission was denied ({why}): {clip(' '.join(text.split()), 200)}")
        return not why

    async def _ask(self, asker: _Asker, text: str) -> str:
        """Why it is denied, or nothing if it is approved."""
        seq, patience_s = asker.turn.row.seq, asker.turn.settings.approval_timeout_s
        request = _Request(secrets.token_hex(4), _shortened(text), asyncio.get_running_loop().create_future())

        def expire(tx: Tx) -> None:
            if self._withdraw(tx, seq, request.id):
                tx.after_commit(lambda: request.settle(Answer.EXPIRED))

        asker.asked += 1
        asker.open.add(request.id)
        timer = self._clock.call_later(patience_s, lambda: self._store.post(expire))
        try:
            with asker.turn.clock_stopped():
                await self._store.write_until_stored(
                    lambda tx: self._show(tx, seq, (*self._shown.get(seq, ()), request))
                )
                answer = await request.answer
        except asyncio.CancelledError:
            self._store.post(lambda tx: self._withdraw(tx, seq, request.id))
            raise
        finally:
            timer.cancel()
            asker.open.remove(request.id)
        if answer is Answer.EXPIRED:
            asker.unattended = True
            return f"no answer within {patience_s:g} s, approval_timeout_s"
        return "" if answer is Answer.APPROVED else "by the user"

    def _withdraw(self, tx: Tx, seq: int, request_id: str) -> _Request | None:
        shown = self._shown.get(seq, ())
        if request := next((request for request in shown if request.id == request_id), None):
            self._show(tx, seq, tuple(other for other in shown if other is not request))
        return request

    def _show(self, tx: Tx, seq: int, requests: tuple[_Request, ...]) -> None:
        tx.on_rollback(functools.partial(self._set, seq, self._shown.get(seq, ())))
        self._set(seq, requests)
        self._family.refresh_attention(tx, rows.get(tx, seq))

    def _set(self, seq: int, requests: tuple[_Request, ...]) -> None:
        self._shown[seq] = requests
        if not requests:
            del self._shown[seq]

    def _attention(self, tx: Tx, row: Row) -> list[Attention]:
        task = row.task
        # Without the `--`, an id that starts with a dash would be read as an option.
        target = ("-- " if task.task_id.startswith("-") else "") + shlex.quote(task.task_id)
        return [
            Attention(
                kind="approval",
                task_id=task.task_id,
                request_id=request.id,
                text=f"{task.worker}@{task.node} asks for permission (approve or deny): {request.text}",
                action=f"covey task approve --request {request.id} {target}",
            )
            for request in self._shown.get(row.seq, ())
        ]


def _why_not_ask(asker: _Asker) -> str:
    if asker.turn.settings.permissions == "deny":
        return 'permissions = "deny"'
    if not asker.turn.user:
        return "the task runs for nobody, so there is no user to ask"
    # No one is waiting for such a turn, and with its clock stopped it would hold the worker.
    if not kinds.has(asker.turn.row.task, Trait.MAY_ASK):
        return f"a {asker.turn.row.task.kind} turn asks no one"
    if asker.unattended:
        return "an earlier request got no answer"
    if len(asker.open) >= MAX_OPEN_REQUESTS:
        return f"{MAX_OPEN_REQUESTS} requests are open, max_open_requests"
    if asker.asked >= MAX_REQUESTS:
        return f"the turn has asked {MAX_REQUESTS:,} times, max_requests"
    return ""


def _shortened(text: str) -> str:
    unseen = len(text) - MAX_REQUEST_CHARS
    return text if unseen <= 0 else f"[{unseen:,} more characters are NOT SHOWN] {text[:MAX_REQUEST_CHARS]}…"

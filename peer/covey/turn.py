"""What the function of a `python` worker is given."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from covey.v1.task_pb2 import Handoff


class Turn(Protocol):
    """One stretch of work on a task. Inside it, `Client()` acts as the turn, so its tasks are children."""

    @property
    def prompt(self) -> str:
        """All that the worker is told: any handoffs and notes, and on the first turn the request."""

    @property
    def request(self) -> str:
        """The task's prompt alone, as it was sent."""

    @property
    def handoffs(self) -> Sequence[Handoff]:
        """Of the dependencies, the awaited tasks and the children in the inbox, none shortened."""

    @property
    def task_id(self) -> str: ...

    @property
    def user(self) -> str:
        """Empty for nobody."""

    @property
    def attempt(self) -> int: ...

    @property
    def number(self) -> int:
        """1 on an attempt's first turn, and higher when it is resumed."""

    @property
    def session_dir(self) -> Path:
        """A folder that is kept between the turns of this session."""

    @property
    def workspace(self) -> Path: ...

    @property
    def cwd(self) -> Path:
        """Where to start: the workspace or, in a worktree, the folder that the task was sent from."""

    @property
    def credential(self) -> str:
        """Acts for the task's user until the turn ends."""

    async def write(self, text: str) -> None:
        """Adds to the report now, ahead of what the function returns. Followers see it live."""


current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)

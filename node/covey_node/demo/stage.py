"""What the acts share: the nodes, the work, and what has happened to it so far."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Self, TypeVar

from covey import Client, Task
from covey_node.demo.narrator import Narrator
from covey_node.demo.nodes import Node
from covey_node.demo.work import ROLE, Work

T = TypeVar("T")

ORIGIN, BYSTANDER, VICTIM = "laptop", "desk", "rack"


class Stage:
    def __init__(self, folder: Path, narrator: Narrator) -> None:
        self.folder, self.narrator = folder, narrator
        self.work = Work(folder)
        self.nodes: dict[str, Node] = {}
        # The ids of the tasks that the victim held when it was killed.
        self.cut_off = ""
        self.queued: list[str] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(node.stop() for node in self.nodes.values()))
        self.work.close()

    @property
    def client(self) -> Client:
        """All work is sent through one node, by its owner."""
        return self.nodes[ORIGIN].client

    async def send_all(self) -> list[Task]:
        return [await self.client.send(ROLE, f"{name}.py", task_id=name) for name in self.work.task_ids]

    async def tasks(self) -> list[Task]:
        return await asyncio.gather(*map(self.client.get, self.work.task_ids))

    async def endings(self, task_ids: Iterable[str]) -> list[Task]:
        return await asyncio.gather(*map(self.client.wait, task_ids))

    async def until(self, question: Callable[[], Awaitable[T | None]]) -> T:
        """Asks at each change that the origin announces, and returns the first true answer."""
        revision = ""
        while True:
            revision = await self.client.wait_for_change(revision)
            if answer := await question():
                return answer

"""What the acts share: the nodes, the project and its workers."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self, TypeVar

from covey import Client
from covey.v1.landing_pb2 import Landing
from covey_node.demo.narrator import Narrator
from covey_node.demo.nodes import Node
from covey_node.demo.project import PLAN, Project
from covey_node.demo.work import Work

T = TypeVar("T")

ORIGIN = "laptop"


class Stage:
    def __init__(self, folder: Path, narrator: Narrator) -> None:
        self.folder, self.narrator = folder, narrator
        self.project, self.work = Project(folder / "almanac"), Work(folder / "turns")
        self.nodes: dict[str, Node] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(node.stop() for node in self.nodes.values()))
        self.work.release()

    @property
    def client(self) -> Client:
        """All work is sent through one node, by its owner."""
        return self.nodes[ORIGIN].client

    async def type(self, words: str) -> None:
        """Runs a `covey` command in the project, and shows it with all that it printed."""
        self.narrator.command(f"covey {words}")
        for line in (await self.nodes[ORIGIN].covey(self.project.path, words, self.narrator.terminal)).splitlines():
            self.narrator.say(line)

    def kill_origin(self) -> None:
        self.nodes[ORIGIN].kill()
        self.narrator.command(f"kill -9 {self.nodes[ORIGIN].pid}")

    async def landings(self) -> dict[str, Landing]:
        return {entry.name: entry for entry in (await self.client.landings.list(plan_id=PLAN)).landings}

    async def until(self, question: Callable[[], Awaitable[T | None]]) -> T:
        """Asks at each change that the origin announces, and returns the first true answer."""
        revision = ""
        while True:
            revision = await self.client.wait_for_change(revision)
            if answer := await question():
                return answer

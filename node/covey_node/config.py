"""All the sections of covey.toml, and the settings that are in force."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from pydantic import Field, model_validator

from covey.errors import CoveyError
from covey.v1.node_pb2 import SettingEdit
from covey_node.agents.model.settings import ModelSettings, require_known_models
from covey_node.checks.settings import AcceptanceSettings
from covey_node.home import Home
from covey_node.membership.settings import ClusterSettings, ListenSettings, MeshSettings
from covey_node.orders.settings import OrderSettings
from covey_node.schedules.settings import ScheduleSettings
from covey_node.settings.editing import edited
from covey_node.settings.loading import load
from covey_node.settings.section import Name, Section
from covey_node.tasks.settings import DelegationSettings, TaskSettings
from covey_node.telemetry.settings import TelemetrySettings
from covey_node.watchers.settings import WatcherSettings
from covey_node.workers.settings import NodeSettings, WorkerSettings
from covey_node.worktrees.settings import WorktreeSettings

FIRST_SETTINGS = """\
# The settings of this Covey node. Every key is optional, and `covey config get` shows them all.
# `covey config set KEY VALUE` changes one at once. After an edit by hand, run `covey config reload`.

[node]
# name = "laptop"
# sandbox = "auto"         # "strict" refuses to run without bubblewrap; "off" never uses it

[listen]
# api = "127.0.0.1:7400"   # gRPC for clients: TLS and a token
# mesh = "127.0.0.1:7401"  # gRPC for peers: mutual TLS; "off" for a node that only dials out
# http = "127.0.0.1:18800" # JSON and metrics, with a token; or "off"

# Runs its prompt as a shell script. Only this node's owner may use it, and never through a peer.
[workers.shell]
command = ["sh"]
empty_ok = true
users = ["owner"]
peers = false
"""


class Settings(Section):
    node: NodeSettings = Field(default_factory=NodeSettings)
    listen: ListenSettings = Field(default_factory=ListenSettings)
    mesh: MeshSettings = Field(default_factory=MeshSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)
    tasks: TaskSettings = Field(default_factory=TaskSettings)
    delegation: DelegationSettings = Field(default_factory=DelegationSettings)
    telemetry: TelemetrySettings = Field(default_factory=TelemetrySettings)
    watchers: WatcherSettings = Field(default_factory=WatcherSettings)
    schedules: dict[Name, ScheduleSettings] = Field(default_factory=dict)
    orders: OrderSettings = Field(default_factory=OrderSettings)
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    worktrees: WorktreeSettings = Field(default_factory=WorktreeSettings)
    task_acceptance: AcceptanceSettings = Field(default_factory=AcceptanceSettings)
    workers: dict[Name, WorkerSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_known_models(self) -> Self:
        require_known_models(self.models, self.workers)
        return self


class LiveSettings:
    def __init__(self, home: Home) -> None:
        self._file = home.settings_file
        self._editing = asyncio.Lock()
        self.current = load(Settings, self._file, os.environ)
        # These put settings into effect and may refuse them, as a listener does whose port is taken.
        self.appliers: list[Callable[[Settings], Awaitable[None]]] = []
        self.on_changed: list[Callable[[], None]] = []

    async def edit(self, edits: Sequence[SettingEdit]) -> list[str]:
        """Changes the file and the running node, or neither. With no edits it reads the file again."""
        return await asyncio.shield(self._edit(edits))

    async def _edit(self, edits: Sequence[SettingEdit]) -> list[str]:
        async with self._editing:
            draft = await asyncio.to_thread(edited, Settings, self._file, os.environ, edits)
            try:
                await self._apply(draft.settings)
                await asyncio.to_thread(draft.save)
            except CoveyError:
                await self._apply(self.current)
                raise
            renamed = draft.settings.node.name != self.current.node.name
            self.current = draft.settings
            for listener in self.on_changed:
                listener()
            return [*draft.notices, *(["node.name takes effect at the next start"] if renamed else [])]

    async def _apply(self, settings: Settings) -> None:
        for apply in self.appliers:
            await apply(settings)

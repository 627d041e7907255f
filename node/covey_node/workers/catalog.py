"""This node's workers as their settings describe them now."""

from collections.abc import Callable, Iterable, Mapping

from covey.lapses import cause_of, end_of
from covey.v1.node_pb2 import Lapse, Worker, WorkerList
from covey.words import OWNERS
from covey_node.users.callers import OWNER, acting_user
from covey_node.workers import lending
from covey_node.workers.folders import Folders
from covey_node.workers.settings import NodeSettings, WorkerSettings
from covey_node.workspaces.levels import UNSAFE, is_settled, level_for
from covey_node.workspaces.limits import Limits

SANDBOX_MEANING = {
    "bubblewrap": "in a bubblewrap sandbox",
    "landlock": "in a Landlock sandbox",
    "partial": "in a PARTIAL sandbox: it can kill the node, and call the machine's Unix sockets",
    "none": "with NO sandbox: it can do all that this account can",
    "missing": "not at all: it demands more of a sandbox than this machine has",
    "in_node": "inside the node's own process",
}


class Catalog:
    def __init__(
        self,
        node: str,
        node_settings: Callable[[], NodeSettings],
        worker_settings: Callable[[], Mapping[str, WorkerSettings]],
        folders: Folders,
        members: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self.node = node
        self.node_settings = node_settings
        self.worker_settings = worker_settings
        self.draining = False
        # Kept by pauses.py. The first has the workers of both the others.
        self.paused: set[str] = set()
        self.paused_by_owner: set[str] = set()
        self.lapses: dict[str, Lapse] = {}
        self.on_login_changed: list[Callable[[str], None]] = []
        # Told when it describes a worker otherwise, though the settings are the same.
        self.on_changed: list[Callable[[], None]] = []
        self._folders, self._members = folders, members
        # Of the workers that have login files: how those stood when it last looked.
        self._stamps: dict[str, object] = {}
        # A shortage left it open what sandbox there is, and so who may use a worker.
        self._has_guessed = False
        self._described: dict[str, Worker] = {}
        # As parts of one message they take a fifth of the memory that they would alone.
        self._list = WorkerList()

    def settings_changed(self) -> None:
        self._described, self._stamps, self._list = {}, {}, WorkerList()

    def members_changed(self) -> None:
        if any(OWNERS in worker.users for worker in self._described.values()):
            self._describe_anew()

    def owners(self) -> list[str]:
        return [acting_user(OWNER, node) for node in dict.fromkeys([self.node, *self._members()])]

    def get(self, name: str) -> Worker | None:
        if self._has_guessed and is_settled():
            self._has_guessed = False
            self._describe_anew()
        if name in self._stamps:
            self._look_at_logins(name)
        if name not in self._described and (settings := self.worker_settings().get(name)):
            self._described[name] = self._describe(name, settings)
        return self._described.get(name)

    def all(self) -> list[Worker]:
        return [worker for name in self.worker_settings() if (worker := self.get(name))]

    def limits(self, name: str = "", worker: WorkerSettings | None = None) -> Limits:
        """A worker's, or with no worker the node's."""
        node = self.node_settings()
        own = worker or node
        return Limits(
            own.max_memory_mib or node.max_memory_mib,
            own.max_pids or node.max_pids,
            own.max_tmp_mib or node.max_tmp_mib,
            section=f"workers.{name}" if worker else "node",
        )

    def why_waiting(self, name: str) -> str:
        """The reason of a task that is ready for the worker."""
        if name in self.paused_by_owner:
            return self._owners_words(name)
        if lapse := self.lapses.get(name):
            return f"{name}@{self.node} is paused: it {cause_of(lapse)}; the task waits {end_of(lapse)}"
        return ""

    def tells_of_a_pause(self, name: str, reason: str) -> bool:
        return reason == self._owners_words(name) or reason.startswith(f"{name}@{self.node} is paused: ")

    def _owners_words(self, name: str) -> str:
        return f"{acting_user(OWNER, self.node)} has paused {name}@{self.node}; the task waits until it is resumed"

    def _describe_anew(self) -> None:
        self.settings_changed()
        for listener in self.on_changed:
            listener()

    def _look_at_logins(self, name: str) -> None:
        """Its owner may log in or out at any time."""
        settings, worker = self.worker_settings().get(name), self._described[name]
        if not settings or lending.stamp(settings, self._folders) == self._stamps[name]:
            return
        for listener in self.on_login_changed:
            listener(name)
        if self._logins_inside(name, settings, worker.sandbox) != list(worker.logins_inside):
            self._describe_anew()

    def _logins_inside(self, name: str, settings: WorkerSettings, sandbox: str) -> list[str]:
        given = (settings.env, settings.pass_env, settings.login, settings.readable, settings.writable)
        if not (settings.uses_process and any(given)):
            return []
        if settings.login:
            self._stamps[name] = lending.stamp(settings, self._folders)
        return lending.foreseen(settings, self._folders, sandboxed=sandbox != "none").inside

    def _describe(self, name: str, settings: WorkerSettings) -> Worker:
        sandbox = self._sandbox(settings)
        inside = self._logins_inside(name, settings, sandbox)
        usual = OWNER if sandbox in UNSAFE else OWNERS if inside else "*"
        users = [usual] if settings.users is None else [*settings.users]
        if OWNERS in users:
            # By name, since that is all that a node of the first release understands.
            users += [owner for owner in self.owners() if owner not in users]
        return self._list.workers.add(
            handle=f"{name}@{self.node}",
            name=name,
            node=self.node,
            role=settings.role,
            runner=settings.runner,
            persistent=settings.persistent,
            concurrency=settings.slots,
            labels=(self.node_settings().labels | settings.labels) or None,
            users=[acting_user(user, self.node) for user in users],
            peers=settings.peers,
            sandbox=sandbox,
            draining=self.draining,
            paused=name in self.paused,
            lapse=self.lapses.get(name),
            logins_inside=inside or None,
        )

    def _sandbox(self, settings: WorkerSettings) -> str:
        wanted = settings.wanted_sandbox(self.node_settings())
        if not settings.uses_process:
            return "in_node"
        self._has_guessed |= wanted != "off" and not is_settled()
        return str(level_for(wanted) or "missing")

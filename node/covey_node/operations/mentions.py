"""Finds the settings that name a user or a member. They speak of whoever holds the name, so also of its next holder."""

import asyncio
from collections.abc import Iterator

from covey.errors import CoveyError, PermissionDenied
from covey.v1.mesh_pb2 import SettingKeys
from covey.v1.node_pb2 import NameRequest
from covey.v1.probe_pb2 import Probe
from covey_node.config import LiveSettings, Settings
from covey_node.home import Home
from covey_node.membership.mesh import Mesh
from covey_node.store.transaction import Reader
from covey_node.users.callers import OWNER, OWNER_AT
from covey_node.users.holders import inherited_at

_TIMEOUT_S = 2


def _names_in(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each name with its key. A member stands as its owner."""
    for name, worker in settings.workers.items():
        yield from ((user, f"workers.{name}.users") for user in worker.users or ())
        yield worker.free_time.user, f"workers.{name}.free_time.user"
    for peer, users in settings.mesh.vouch.items():
        yield from ((user, f"mesh.vouch.{peer}") for user in (OWNER_AT + peer, *users))
    for name, schedule in settings.schedules.items():
        yield schedule.user, f"schedules.{name}.user"
        yield OWNER_AT + schedule.worker.partition("@")[2], f"schedules.{name}.worker"
    yield from ((user, f"watchers.notify.{user}") for user in settings.watchers.notify)
    yield from ((OWNER_AT + peer, "orders.admin_peers") for peer in settings.orders.admin_peers)


class Mentions:
    def __init__(self, home: Home, db: Reader, settings: LiveSettings, mesh: Mesh) -> None:
        self._home, self._db, self._settings, self._mesh = home, db, settings, mesh
        mesh.links.answer("FindMentions", NameRequest, self._asked)

    async def of(self, name: str) -> list[str]:
        """`KEY on NODE`, for this node and each that answers."""
        links, request = self._mesh.links, NameRequest(name=name)

        async def at(peer: str) -> list[str]:
            try:
                found = await links.call(peer, "FindMentions", request, SettingKeys, _TIMEOUT_S)
            except CoveyError:
                return []
            return [f"{key} on {peer}" for key in found.keys]

        elsewhere = await asyncio.gather(*map(at, sorted(links.connected())))
        here = [f"{key} on {self._mesh.identity.name}" for key in self._keys().get(name, ())]
        return [*here, *(key for keys in elsewhere for key in keys)]

    async def probe(self) -> list[Probe]:
        """Names that no one holds, and those that have changed hands since the settings were last written."""
        ids, file, found = self._mesh.directory.holders.ids, self._home.settings_file, []
        written_at = file.stat().st_mtime if file.exists() else 0
        for name, keys in self._keys().items():
            who = f"the member {name.removeprefix(OWNER_AT)}" if name.startswith(OWNER_AT) else f"the user {name}"
            if name not in ids:
                text = f"name {who}, whom the mesh does not have: {', '.join(keys)}"
                remedy = "Take the name out, or they will apply to whoever is given it."
            elif inherited_at(self._db, name, ids[name]) > written_at:
                text = f"name {who}, but were written for an earlier holder of that name: {', '.join(keys)}"
                remedy = "They apply to the new one. Take the name out, or save covey.toml again to keep them."
            else:
                continue
            found.append(Probe(check="settings", result="warn", text=text, remedy=remedy))
        return found

    async def _asked(self, peer: str, request: NameRequest) -> SettingKeys:
        if peer != self._mesh.directory.founder:
            raise PermissionDenied("only the founding node is told which settings name someone")
        return SettingKeys(keys=self._keys().get(request.name, ()))

    def _keys(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, key in sorted(set(_names_in(self._settings.current))):
            if name.removeprefix(OWNER_AT) not in ("", "*") and name not in (OWNER, "nobody"):
                found.setdefault(name, []).append(key)
        return found

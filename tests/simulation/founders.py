"""Four nodes that joined by invite, whose admins change the list and the founder, and what each node accepted."""

import asyncio
import contextlib
from collections import Counter, defaultdict

from covey import errors
from covey.mesh import certificates
from covey.v1.mesh_pb2 import Roster
from covey.v1.node_pb2 import AddUserRequest, NameRequest
from covey.v1.watcher_pb2 import ListNotificationsRequest
from covey_node.home import Home
from covey_node.users import lineage
from covey_node.users.callers import OWNER, Caller
from covey_node.users.roster import stored_roster
from tests.simulation.world import World

NAMES = "abcd"
_OWNER = Caller(OWNER, admin=True, in_person=True)


class Founders(World):
    def __init__(self, folder, seed):
        super().__init__(folder, seed, self._watch)
        self._lives = dict.fromkeys(NAMES, 0)
        # The pairs that cannot link, as sets.
        self.apart = []
        # By version: the lists that any node has accepted.
        self.accepted = defaultdict(set)
        # By name: where each user was added whose admin got an answer.
        self.added = {}
        self.done = Counter()

    async def found(self, monkeypatch):
        for name in NAMES:
            Home(self.folder / name).create(f'node.name = "{name}"')
            await self._boot(name)
        for name in NAMES[1:]:
            await self.join(name, "a", monkeypatch)
        await asyncio.sleep(1)

    async def join(self, name, inviter, monkeypatch):
        founder = self.cores[inviter]

        async def ask_to_join(invite, request):
            key_id = certificates.key_id(certificates.load(invite.certificate).public_key())
            return await founder.store.write(lambda tx: founder.mesh.founder.admit(tx, key_id, request))

        monkeypatch.setattr("covey_node.membership.mesh.ask_to_join", ask_to_join)
        invite = await founder.store.write(lambda tx: founder.mesh.founder.invite(tx, f"{inviter}:1", 60))
        await self.cores[name].mesh.join(invite)

    def part(self, *pairs):
        self.apart = [set(pair) for pair in pairs]
        for name, core in self.cores.items():
            for peer in core.mesh.links.connected():
                while {name, peer} in self.apart and (link := core.mesh.links.get(peer)):
                    core.mesh.links.close(link)

    def isolate(self, name):
        self.part(*(name + other for other in NAMES))

    def ask(self, node, method, name):
        request = AddUserRequest(name=name) if method == "AddUser" else NameRequest(name=name)
        return self.call(node, _OWNER, method, request)

    async def try_to(self, node, method, name):
        with contextlib.suppress(
            errors.Unavailable, errors.WrongState, errors.InvalidArgument, errors.PermissionDenied
        ):
            await self.ask(node, method, name)
            self.done[method] += 1
            if method == "AddUser":
                self.added[name] = node

    def writers(self):
        """By what is on each node's disk, also while it is down."""
        lists = {name: Roster.FromString(stored_roster(store.reader).roster) for name, store in self.stores.items()}
        return [
            name
            for name, roster in lists.items()
            if roster.founder == name and not lineage.mandate_of(roster.successor).at_once
        ]

    async def told(self, name):
        page = await self.call(name, _OWNER, "ListNotifications", ListNotificationsRequest(page_size=100))
        return " ".join(f"{each.title}. {each.text}" for each in page.notifications)

    def directories(self):
        return {name: core.mesh.directory for name, core in self.cores.items()}

    def _watch(self, core):
        directory, core.mesh.reach.api.bound = core.mesh.directory, f"{core.name}:2"
        directory.on_changed.append(lambda: self.accepted[directory.version].add(directory.signed.roster))

    async def _link(self, dialer, acceptor, dice):
        if {dialer.name, acceptor.name} in self.apart or acceptor.name not in dialer.mesh.directory.members:
            return
        near, far = dialer.mesh.links, acceptor.mesh.links
        # As the dialer does it.
        for with_list in (False, True):
            shown = near.greeting(acceptor.name, with_list=with_list).roster
            acceptor.mesh.directory.learn(shown, acceptor.mesh.identity.ca_certificate)
            try:
                far.member(dialer.mesh.identity.key_id)
            except errors.PermissionDenied as refusal:
                near.refused(refusal)
            else:
                await super()._link(dialer, acceptor, dice)
                return

"""Three nodes on the real task, outbox and link code, joined by a network that misbehaves."""

import asyncio
import itertools
import random

from covey.errors import Unavailable
from covey.mesh import certificates
from covey.v1.mesh_pb2 import Frame, JoinRequest
from covey.v1.node_pb2 import User
from covey_node.app.node import build
from covey_node.config import LiveSettings
from covey_node.home import Home
from tests.simulation.timeless import LoopClock, MortalStore

NAMES = "abc"
SECRET = "simulated " * 4
_SETTINGS = """
node.name = "{name}"
cluster = {{ founder = "a", founder_address = "a:1" }}
delegation = {{ max_running_children = 2, max_turns = 1 }}
workers.solo = {{ runner = "python", function = "simulated:turn" }}
workers.many = {{ runner = "python", function = "simulated:turn", persistent = false, concurrency = 3 }}
"""


class World:
    def __init__(self, folder, seed, prepare):
        self.folder, self.seed, self._prepare = folder, seed, prepare
        self.cores = {}
        self.faulty = False
        self.faults = []
        self._stores, self._jobs = [], []

    def dice(self, *purpose):
        """Each purpose has its own, so that a run does not depend on the order within one instant."""
        return random.Random(repr((self.seed, *purpose)))

    def spawn(self, work):
        self._jobs.append(asyncio.create_task(work))

    def raise_failures(self):
        for job in self._jobs:
            if job.done() and not job.cancelled():
                job.result()

    async def found(self):
        """Makes the homes of a mesh, with the user ada, from which every seed starts."""
        for name in NAMES:
            Home(self.folder / name).create(_SETTINGS.format(name=name))
            await self._boot(name, 0)
        founder = self.cores["a"]
        for core in self.cores.values():
            csr = certificates.signing_request(certificates.load_key(core.mesh.identity.key), core.name)
            request = JoinRequest(name=core.name, csr=csr, address=f"{core.name}:1")
            await founder.store.write(lambda tx, r=request: founder.mesh.founder.enroll(tx, r, external=False))
        await founder.store.write(lambda tx: founder.mesh.founder.add_user(tx, User(name="ada", node="b"), "token"))
        for core in self.cores.values():
            core.mesh.directory.learn(founder.mesh.directory.signed, founder.mesh.identity.ca_certificate)
        await asyncio.sleep(1)

    async def start(self):
        await asyncio.gather(*(self._boot(name, 0) for name in NAMES))
        for pair in itertools.combinations(NAMES, 2):
            self.spawn(self._keep_linked(*pair))

    async def end(self):
        # A cancelled turn goes on to record its ending, so the dead have to be cancelled more than once.
        while rest := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in rest:
                task.cancel()
            await asyncio.sleep(0)
        for store in self._stores:
            store.release()

    async def call(self, name, caller, method, request):
        """As a client sees it: the answer is lost when the node dies."""
        if not (core := self.cores.get(name)):
            raise Unavailable(f"{name} is down")
        try:
            async with asyncio.timeout(20):
                return await core.operations.serve(caller, method, request.SerializeToString())
        except TimeoutError:
            raise Unavailable(f"{name} did not answer") from None

    async def _boot(self, name, life):
        home, clock, dice = Home(self.folder / name), LoopClock(), self.dice("node", name, life)

        def may_crash():
            if self.faulty and dice.random() < 0.02:
                self.faults.append(("crash", name))
                store.die()
                if core := self.cores.pop(name, None):
                    core.mesh.links.close_all()
                asyncio.get_running_loop().call_later(dice.uniform(0.1, 3), self._reboot, name, life + 1)

        self._stores.append(store := MortalStore(home.database_file, clock, dice, may_crash))
        self.cores[name] = core = await build(home, clock, store, LiveSettings(home))
        core.mesh.links.address = f"{name}:1"
        self._prepare(core)
        core.dispatcher.start()

    def _reboot(self, name, life):
        self.spawn(self._boot(name, life))

    async def _keep_linked(self, left, right):
        for number in itertools.count():
            dice = self.dice("link", left, right, number)
            await asyncio.sleep(dice.uniform(0.01, 2 if number else 0.1))
            if left in self.cores and right in self.cores:
                await self._link(*dice.sample([self.cores[left], self.cores[right]], 2), dice)

    async def _link(self, dialer, acceptor, dice):
        near, far = dialer.mesh.links, acceptor.mesh.links
        accepted = far.open(dialer.mesh.identity.key_id, near.greeting(), dialed_here=False)
        dialed = near.open(acceptor.mesh.identity.key_id, far.greeting(), dialed_here=True)
        broken = asyncio.Event()
        parts = [
            asyncio.create_task(part)
            for part in (
                self._carry(dialed, accepted, random.Random(dice.random()), broken),
                self._carry(accepted, dialed, random.Random(dice.random()), broken),
                *(event.wait() for event in (dialed.closed, accepted.closed, broken)),
            )
        ]
        await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        for part in parts:
            part.cancel()
        # Each side learns of it in its own time, maybe only after the next link has opened.
        for links, link in ((near, dialed), (far, accepted)):
            asyncio.get_running_loop().call_later(dice.uniform(0, 1), links.close, link)

    async def _carry(self, sender, receiver, dice, broken):
        loop, arrives_at = asyncio.get_running_loop(), 0
        while True:
            for frame in await sender.next_frames():
                data = frame.SerializeToString()
                arrives_at = max(arrives_at + 1e-6, loop.time() + dice.uniform(0.001, 0.03))
                fault = dice.choices(["", "drop", "repeat", "delay", "cut"], [90, 2, 4, 3, 1])[0] * self.faulty
                self.faults += [(fault, sender.peer)] * bool(fault)
                late = arrives_at + dice.uniform(0.1, 3)
                for at in {"": [arrives_at], "repeat": [arrives_at, late], "delay": [late]}.get(fault, []):
                    loop.call_at(at, receiver.receive, Frame.FromString(data))
                # A stream that has lost something is broken, and its keepalive finds that out.
                if fault in ("drop", "cut"):
                    loop.call_at(late if fault == "drop" else arrives_at, broken.set)

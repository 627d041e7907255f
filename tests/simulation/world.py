"""Three nodes on the real task, outbox and link code, joined by a network that misbehaves."""

import asyncio
import itertools
import os
import random
import shutil
from dataclasses import replace

from covey.errors import Unavailable
from covey.mesh import certificates
from covey.methods import METHODS
from covey.v1.mesh_pb2 import Frame, JoinRequest
from covey.v1.node_pb2 import User
from covey_node.app.node import build, wind_down
from covey_node.config import LiveSettings
from covey_node.home import Home
from covey_node.store.copying import copy_database
from tests.simulation.timeless import LoopClock, MortalStore, TimelessLoop

NAMES = "abc"
SECRET = "simulated " * 4
_SETTINGS = """
node.name = "{name}"
cluster = {{ founder = "a", founder_address = "a:1" }}
delegation = {{ max_running_children = 2, max_turns = 1 }}
workers.solo = {{ runner = "python", function = "simulated:turn" }}
workers.many = {{ runner = "python", function = "simulated:turn", persistent = false, concurrency = 3 }}
"""


def seeds(usual):
    first, _, last = os.environ.get("COVEY_SEEDS", usual).partition("-")
    return range(int(first), int(last or first) + 1)


class World:
    def __init__(self, folder, seed, prepare):
        self.folder, self.seed, self._prepare = folder, seed, prepare
        self.cores = {}
        # By name: the store of its latest life, also while that starts or after it has died.
        self.stores = {}
        self.faulty, self.crash_rate = False, 0.02
        self.faults = []
        # Told the name of a node that has just committed, before anything comes of that.
        self.on_commit = lambda name: None
        self._stores, self._jobs = [], []
        self._lives = dict.fromkeys(NAMES, 0)

    def run(self, main):
        async def then_end_all():
            try:
                await main
            finally:
                await self._end()

        with asyncio.Runner(loop_factory=TimelessLoop) as runner:
            try:
                runner.run(then_end_all())
            except Exception as error:
                error.add_note(f"Replay it with COVEY_SEEDS={self.seed}")
                raise

    def dice(self, *purpose):
        """Each purpose has its own, so that a run does not depend on the order within one instant."""
        return random.Random(repr((self.seed, *purpose)))

    def spawn(self, work):
        self._jobs.append(asyncio.create_task(work))

    def raise_failures(self):
        for job in self._jobs:
            if job.done() and not job.cancelled():
                job.result()

    async def found(self, more_settings=lambda name: ""):
        """Makes the homes of a mesh, with the user ada, from which every seed starts."""
        for name in NAMES:
            Home(self.folder / name).create(_SETTINGS.format(name=name) + more_settings(name))
            await self._boot(name)
        founder = self.cores["a"]
        for core in self.cores.values():
            csr = certificates.signing_request(certificates.load_key(core.mesh.identity.key), core.name)
            request = JoinRequest(name=core.name, csr=csr, address=f"{core.name}:1")
            await founder.store.write(lambda tx, r=request: founder.mesh.founder.enroll(tx, r, external=False))
        await founder.store.write(lambda tx: founder.mesh.founder.add_user(tx, User(name="ada", node="b"), "token"))
        for core in self.cores.values():
            core.mesh.directory.learn(founder.mesh.directory.signed, founder.mesh.identity.ca_certificate)
        await asyncio.sleep(1)

    async def start(self, names=NAMES):
        await asyncio.gather(*(self._boot(name) for name in names))
        self.ada = self.cores[names[0]].mesh.directory.holders.scope_of("ada")
        for pair in itertools.combinations(names, 2):
            self.spawn(self._keep_linked(*pair))

    def crash(self, name, down_s):
        self.faults.append(("crash", name))
        self._halt(name, down_s)

    async def stop(self, name, down_s, grace_s):
        """As `covey stop` does it. The node may still crash on its way down."""
        core = self.cores[name]
        self.faults.append(("stop", name))
        core.sending.stopping = True
        await wind_down(core, grace_s, asyncio.Event())
        await core.mesh.catch_up_peers()
        for stop in reversed(core.on_stopping):
            await stop()
        core.mesh.links.close_all()
        await core.store.settled()
        if not core.store.dead:
            self._halt(name, down_s)

    def copy(self, name):
        """A backup of its database and its repositories, as they are now."""
        home, copy = Home(self.folder / name), Home(self.folder / f"{name}.copy")
        copy.path.mkdir()
        copy_database(home.database_file, copy.database_file)
        if (home.path / "repositories").exists():
            shutil.copytree(home.path / "repositories", copy.path / "repositories")

    def restore(self, name, down_s, *, database_alone):
        home, copy = Home(self.folder / name), Home(self.folder / f"{name}.copy")
        self.faults.append(("restore", name))
        if not self.stores[name].dead:
            self._halt(name, down_s)
        for file in list(home.path.glob(f"{home.database_file.name}*")):
            file.unlink()
        copy.database_file.rename(home.database_file)
        if not database_alone and (copy.path / "repositories").exists():
            shutil.rmtree(home.path / "repositories")
            (copy.path / "repositories").rename(home.path / "repositories")
        shutil.rmtree(copy.path)

    def _halt(self, name, down_s):
        self.stores[name].die()
        if core := self.cores.pop(name, None):
            core.mesh.links.close_all()
        self._lives[name] += 1
        asyncio.get_running_loop().call_later(down_s, lambda: self.spawn(self._boot(name)))

    async def _end(self):
        # A cancelled turn goes on to record its ending, so the dead have to be cancelled more than once.
        while rest := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in rest:
                task.cancel()
            await asyncio.sleep(0)
        for store in self._stores:
            store.release()

    async def call(self, name, caller, method, request, forward_to=""):
        """As a client sees it: the answer is lost when the node dies."""
        if not (core := self.cores.get(name)):
            raise Unavailable(f"{name} is down")
        holders = core.mesh.directory.holders
        if caller.scope in holders.ids:
            caller = replace(caller, scope=holders.scope_of(caller.scope))
        try:
            async with asyncio.timeout(20):
                if forward_to:
                    return await core.forwarding.call(caller, forward_to, method, request, METHODS[method].response)
                return await core.operations.serve(caller, method, request.SerializeToString())
        except TimeoutError:
            raise Unavailable(f"{name} did not answer") from None

    async def _boot(self, name):
        home, life = Home(self.folder / name), self._lives[name]
        clock, dice = LoopClock(self.dice("clock", name, life)), self.dice("node", name, life)

        def may_crash():
            if self.faulty and dice.random() < self.crash_rate:
                self.crash(name, dice.uniform(0.1, 3))

        store = MortalStore(home.database_file, clock, dice, may_crash, lambda: self.on_commit(name))
        self.stores[name] = store
        self._stores.append(store)
        self.cores[name] = core = await build(home, clock, store, LiveSettings(home))
        core.mesh.links.address = f"{name}:1"
        self._prepare(core)
        core.dispatcher.start()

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

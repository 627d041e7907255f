"""What a user, their commands, workers and checks do in a simulated run of a landing queue, and what they saw."""

import asyncio
import contextlib
import json
from collections import Counter
from dataclasses import dataclass

from covey import ENDINGS, errors
from covey.landings import Landings
from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import TaskSpec
from covey_node.landing import records
from covey_node.landing.lander import Lander
from covey_node.users.callers import Caller
from tests.simulation import landing_promises
from tests.simulation.landing_promises import is_green
from tests.simulation.toy_git import MAIN, MARKER, PATH, WORK, ToyGit, files_in

# The home of the named user.
NODE = "b"
SETTINGS = """node.sandbox = "off"
workers.coder = { command = ["simulated"], users = ["*"], persistent = false, concurrency = 4 }
"""


@dataclass(frozen=True)
class Job:
    # Besides a file of its own name. `x` fails with `y`, `bad` fails alone, and all that add to `list` conflict.
    adds: str = ""
    # What its repairs do: "mend", "nothing" or "fail".
    repairs: str = "mend"
    after: tuple[str, ...] = ()
    is_branch: bool = False

    def done_to(self, files, name):
        more = {"list": f"{files['list']} {name}"} if self.adds == "list" else {f"{self.adds}.{name}": "1"}
        return files | {name: "1"} | (more if self.adds else {})


class LandingWork:
    # The node that has the queue.
    origin = NODE

    def __init__(self, is_owner):
        self.world = self.git = None
        self.is_owner, self.landings = is_owner, Landings(self.call)
        self.jobs, self.sent, self.cancelled, self.waits = {}, [], set(), set()
        # The commits on which the check ran to its end and passed.
        self.passed = set()
        # Told of each move of the branch, before the mover has reported it.
        self.after_a_move = lambda: None
        self.met, self.broken = Counter(), []

    def enter(self, world):
        self.world, self.git = world, ToyGit(world, self._moved)

    def prepare(self, core):
        core.runners["command"] = lambda turn: self._turn(core, turn)
        (lander,) = [start.__self__ for start in core.on_started if isinstance(getattr(start, "__self__", 0), Lander)]
        die = core.store.die
        core.store.die = lambda: (die(), self.world.spawn(lander.stop()))
        self.world.spawn(lander.start())

    def entries(self):
        return records.select(self.world.stores[self.origin].reader, "1 ORDER BY seq")

    def committed(self, name):
        self._hold_to(landing_promises.of_each_commit)

    def _moved(self, old, new):
        self._hold_to(landing_promises.of_a_move, old, new)
        self.after_a_move()

    def _hold_to(self, promises, *arguments):
        """The node would take an exception here for a fault of its own, and go on."""
        try:
            promises(self, *arguments)
        except AssertionError as breach:
            breach.add_note(f"At {asyncio.get_running_loop().time():.3f} s")
            self.broken.append(breach)

    async def call(self, method, request, response=None):
        caller = Caller("owner" if self.is_owner else self.world.ada, in_person=True)
        while True:
            with contextlib.suppress(errors.Unavailable):
                return await self.world.call(NODE, caller, method, request)
            await asyncio.sleep(0.5)

    async def send(self, name, job, *, land=False):
        self.jobs[name], git = job, self.git
        if job.is_branch:
            tip = git.refs[MAIN]
            git.refs[f"refs/heads/{name}"] = git.commit(job.done_to(git.files(tip), name), [tip], name)
            return await self.land(name) if land else None
        if land:
            await self.landings.open(PATH)
        spec = TaskSpec(worker="coder", prompt=name, worktree=True, after=job.after, land=land)
        return await self.call("SendTask", wire.SendTaskRequest(task_id=name, spec=spec, base=git.offer("main")))

    async def ended(self, task_id):
        while (task := await self.call("GetTask", wire.GetTaskRequest(task_id=task_id))).state not in ENDINGS:
            await asyncio.sleep(0.5)
        return task

    async def retry(self, task):
        await self.call("RetryTask", wire.AttemptRequest(task_id=task.task_id, attempt=task.attempt))

    async def until(self, name, state):
        while (name, state) not in [(entry.name, entry.state) for entry in self.entries()]:
            await asyncio.sleep(0.01)

    async def land(self, *names):
        return await self.landings.land(names, repository=PATH)

    async def cancel(self, name):
        self.cancelled.add(name)
        await self.landings.cancel([name])

    async def wait(self):
        """As a command, which may be killed."""
        self.waits.add(command := asyncio.create_task(self.landings.wait(list(self.jobs))))
        await asyncio.wait([command])
        self.waits.discard(command)
        if not command.cancelled():
            command.result()

    def kill_movers(self):
        if self.is_owner and NODE in self.world.cores:
            self.world.crash(NODE, 1)
        for command in self.waits:
            command.cancel()

    def commit(self, changes):
        """The user's own, who runs the tests first. A file with no text goes."""
        git = self.git
        files = {path: text for path, text in (git.files(git.refs[MAIN]) | changes).items() if text}
        if is_green(files):
            git.refs[MAIN] = git.commit(files, [git.refs[MAIN]], "Mine")

    async def run_check(self, commit, output):
        store = self.world.stores[self.origin]
        output.write_text("")
        await self.git.pause(1.5)
        await store.live(crash=True)
        if passes := is_green(self.git.files(commit)):
            self.passed.add(commit)
        return int(not passes)

    async def _turn(self, core, turn):
        if turn.row.task.kind == "alert":
            return
        await self.git.pause(0.6)
        await core.store.live()
        name, is_repair, _ = turn.task_id.partition(".landing-")
        job, files = self.jobs[name], files_in(turn.workspace)
        if job.repairs == "mend":
            words = (word for word in files["list"].split() if word != MARKER and len(word) < 40)
            files["list"] = " ".join(dict.fromkeys(words))
            files.pop(f"{job.adds}.{name}", None)
        if not is_repair and name not in files:
            files = job.done_to(files, name)
        (turn.workspace / WORK).write_text(json.dumps(files, sort_keys=True))
        await turn.write(f"RESULT: {'failed' if is_repair and job.repairs == 'fail' else 'completed'}\n")

"""What users, workers and checks do in a simulated run of checked tasks, and what they saw."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from covey import ENDINGS, errors
from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import TaskSpec
from covey_node.tasks import rows
from covey_node.users.callers import Caller
from tests.simulation import checked_promises
from tests.simulation.outermost import BASE, WORK
from tests.simulation.world import NAMES

JOBS = 4
# These have a profile. So the work of the third is judged where it runs.
JUDGES = "ab"
# What a worker leaves in its first turn, and in those that mend it.
_MANNERS = {
    "passes": ("good", "good"),
    "mends": ("bad", "good"),
    "never mends": ("bad", "bad"),
    "only says so": ("bad", None),
    "gives up": ("bad", None),
    "changes nothing": (None, "good"),
}
# A restored origin may know neither the task nor its attempt, or hold as open what had ended.
_REFUSALS = (errors.UnknownWorker, errors.NotFound, errors.InvalidArgument, errors.WrongState)
_CODER = '{ command = ["simulated"], role = "coder", users = ["*"], persistent = false, concurrency = 2 }'
_PROFILE = """
[task_acceptance]
enabled = true
profiles = [{ name = "unit", command = ["simulated"], attempts = 2 }]
"""


def settings(name):
    # A workspace is one worker's, so each job has a worker of its own for work without a worktree.
    coders = ["coder", *(f"coder{number}" for number in range(JOBS))]
    lines = "".join(f"workers.{coder} = {_CODER}\n" for coder in coders)
    return f'node.sandbox = "off"\n{lines}{_PROFILE * (name in JUDGES)}'


@dataclass(frozen=True)
class Job:
    origin: str
    executor: str
    manner: str = "passes"
    worktree: bool = True
    follows: str = ""
    # Of a follow-up that begins at the executor: the origin of the task that it follows.
    lender: str = ""

    @property
    def judge(self):
        sender = self.lender or self.origin
        return sender if self.worktree and sender in JUDGES else self.executor

    @property
    def nodes(self):
        return {self.origin, self.executor, self.lender or self.origin}


class CheckedWork:
    def __init__(self):
        self.world = None
        self.jobs = {}
        # By task and attempt: in which epochs of its origin the user asked for it, and by which method.
        self.asked = defaultdict(set)
        # By task, attempt and the rejection, if any, that the turn is to mend.
        self.starts = Counter()
        # How many words a turn may write. A long report has a piece past its first page.
        self.words = [1, 1, 3000]
        # By node and task: the texts whose check ran to its end, and passed.
        self.passed = defaultdict(set)
        self.checks_running = Counter()
        # As far as a node can remember. By node, task and attempt, each ending. By node and task, the last record.
        self.endings, self.latest = {}, {}
        # Nodes and tasks whose check was cut off, and has not come to a result since.
        self.cut_off = set()
        # What the run has got to, so that a test can tell that it tried something.
        self.met = Counter()
        self.broken = []

    def prepare(self, core):
        core.runners["python"] = core.runners["command"] = lambda turn: self._turn(core, turn)

    def stored(self, name):
        found = rows.select(self.world.stores[name].reader, "")
        return {row.task.task_id: row for row in found if row.task.task_id in self.jobs}

    def committed(self, name):
        for task_id, row in self.stored(name).items():
            if (before := self.latest.get((name, task_id))) != row.task:
                self.latest[name, task_id] = type(row.task).FromString(row.task.SerializeToString())
                with self._noting_breaches():
                    checked_promises.of_each_change(self, name, row, before)

    def forget(self, name):
        self.endings = {key: ending for key, ending in self.endings.items() if key[0] != name}
        self.latest = {key: task for key, task in self.latest.items() if key[0] != name}
        self.cut_off = {key for key in self.cut_off if key[0] != name}

    async def run(self):
        await asyncio.gather(*map(self._use, range(JOBS)))

    async def send(self, task_id, job):
        self.jobs[task_id] = job
        spec = TaskSpec(prompt=job.manner, follows=job.follows)
        if not job.follows:
            spec.worker, spec.worktree = f"coder{'' if job.worktree else task_id[1:]}@{job.executor}", job.worktree
        await self.ask("SendTask", wire.SendTaskRequest(task_id=task_id, spec=spec, base=BASE), starts=1)

    async def again(self, method, task):
        await self.ask(method, wire.AttemptRequest(task_id=task.task_id, attempt=task.attempt), starts=task.attempt + 1)

    async def cancel(self, task):
        await self.ask("CancelTask", wire.AttemptRequest(task_id=task.task_id, attempt=task.attempt))

    async def ask(self, method, request, starts=0):
        """`starts` is the attempt that the request asks for."""
        job = self.jobs[request.task_id]
        # A branch for an owner who sends in person would go into a real repository.
        caller = Caller(f"owner@{job.lender}" if job.lender else "owner", in_person=method != "SendTask")
        while True:
            if starts and (core := self.world.cores.get(job.origin)):
                self.asked[request.task_id, starts].add((core.mesh.identity.epoch, method))
            with contextlib.suppress(errors.Unavailable, errors.ShuttingDown):
                if starts and job.lender:
                    # Only what the user's home passes on has a grant, and no other follow-up is judged there.
                    return await self.world.call(
                        job.lender, replace(caller, scope="owner"), method, request, job.origin
                    )
                return await self.world.call(job.origin, caller, method, request)
            await asyncio.sleep(0.5)

    async def until(self, task_id, states):
        while (task := await self.ask("GetTask", wire.GetTaskRequest(task_id=task_id))).state not in states:
            await asyncio.sleep(0.3)
        return task

    async def _use(self, number):
        dice, task_id = self.world.dice("job", number), f"t{number}"
        await asyncio.sleep(dice.uniform(0, 3))
        manners = ["passes", "mends", *_MANNERS]
        job = Job(dice.choice(NAMES), dice.choice(JUDGES), dice.choice(manners), worktree=dice.random() < 0.8)
        for _ in range(dice.randint(1, 2)):
            await self._see_through(task_id, job, dice)
        if dice.random() < 0.5:
            job = replace(job, manner=dice.choice(manners), follows=task_id)
            if job.origin != job.executor and dice.random() < 0.5:
                job = replace(job, origin=job.executor, lender=job.origin)
            await self._see_through(f"{task_id}f", job, dice)

    async def _see_through(self, task_id, job, dice):
        with contextlib.suppress(*_REFUSALS):
            await self.send(task_id, job)
            for _ in range(2):
                if dice.random() < 0.25:
                    task = await self.until(task_id, {"checking", *ENDINGS})
                    await asyncio.sleep(dice.uniform(0, 1))
                    await self.cancel(task)
                task = await self.until(task_id, ENDINGS)
                if dice.random() < 0.3:
                    await self.again("RecheckTask", task)
                elif task.outcome != "completed" and dice.random() < 0.8:
                    await self.again("RetryTask", task)
                else:
                    return

    async def _turn(self, core, turn):
        if turn.row.task.kind == "alert":
            return
        task_id, attempt, number = key = turn.task_id, turn.attempt, turn.number
        await core.store.live()
        mends = turn.row.task.verification.decision_id
        self.starts[task_id, attempt, mends] += 1
        with self._noting_breaches():
            checked_promises.of_a_turn(self, core.name, turn, mends)
        dice = self.world.dice("turn", *key)
        await turn.write(f"{task_id}/{attempt} " * dice.choice(self.words))
        await asyncio.sleep(dice.uniform(0, 0.6))
        await core.store.live()
        if quality := _MANNERS[turn.request][bool(mends)]:
            (turn.workspace / WORK).write_text(f"{task_id} {attempt} {number} {quality}")
        gives_up = mends and turn.request == "gives up"
        await turn.write(f"\nRESULT: {'failed' if gives_up else 'completed'}\n")

    async def run_check(self, name, decision, text, pause):
        store = self.world.stores[name]
        await store.live()
        self.checks_running[store] += 1
        try:
            for _ in range(3):
                with self._noting_breaches():
                    checked_promises.of_a_running_check(self, name, decision)
                await pause(0.7)
        finally:
            self.checks_running[store] -= 1
        if text.endswith("good"):
            self.passed[name, decision.task_id].add(text)
        return int(not text.endswith("good"))

    @contextlib.contextmanager
    def _noting_breaches(self):
        """The node would take an exception here for a fault of its own, and go on."""
        try:
            yield
        except AssertionError as breach:
            breach.add_note(f"At {asyncio.get_running_loop().time():.3f} s")
            self.broken.append(breach)

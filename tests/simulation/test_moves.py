"""Seeded runs in which users move and abandon tasks while nodes are cut off, killed and restored."""

import asyncio
import contextlib
import shutil
from collections import Counter, defaultdict

import pytest

from covey import ENDINGS, errors
from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import TaskSpec
from covey_node.delegation.abandoned import Abandoned
from covey_node.delegation.moves import Moves
from covey_node.tasks import attempts, reports, rows
from covey_node.users.callers import Caller
from covey_node.workers.turn import TurnFailed
from tests.simulation.sabotage import sabotage
from tests.simulation.world import NAMES, World, seeds

SEEDS = seeds("0-24")
_FAULTY_S, _FOREVER_S = 25, 300
# A restored origin may know neither the task nor its attempt.
_REFUSALS = (errors.UnknownWorker, errors.NotFound, errors.InvalidArgument, errors.WrongState)


class Islands(World):
    """A node may also run on with no link."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._away_until = Counter()

    def cut_off(self, name, for_s):
        self.faults.append(("away", name))
        self._away_until[name] = asyncio.get_running_loop().time() + for_s
        if core := self.cores.get(name):
            core.mesh.links.close_all()

    async def _link(self, dialer, acceptor, dice):
        if asyncio.get_running_loop().time() >= max(self._away_until[core.name] for core in (dialer, acceptor)):
            await super()._link(dialer, acceptor, dice)


class MovedWork:
    """Each job is a task, a follow-up and two dependents. Its first attempt fails, ends by itself or never does."""

    def __init__(self):
        self.world, self.origins = None, {}
        # By task and attempt: the node of each first turn, and the origin's epochs in which the user asked for it.
        self.starts, self.asked = defaultdict(list), defaultdict(set)
        self.never_stopped, self.told_of_abandoning, self.met = set(), set(), Counter()

    def prepare(self, core):
        def ended(tx, row):
            if row.task.reason_code in ("abandoned", "moved"):
                self.told_of_abandoning.add(row.task.task_id)

        core.runners["python"] = lambda turn: self._turn(core, turn)
        core.lifecycle.ended.all.append(ended)

    async def run(self):
        await asyncio.gather(*map(self._job, ("t0", "t1")), self._restore())

    async def _ask(self, job, method, request):
        origin = self.origins[job]
        caller = Caller(self.world.ada if origin == "b" else "owner", in_person=True)
        while True:
            if method == "RetryTask" and (core := self.world.cores.get(origin)):
                self.asked[job, request.attempt + 1].add(core.mesh.identity.epoch)
            with contextlib.suppress(errors.Unavailable):
                return await self.world.call(origin, caller, method, request)
            await asyncio.sleep(0.5)

    async def _restore(self):
        dice = self.world.dice("restore")
        if dice.random() < 0.5:
            await asyncio.sleep(dice.uniform(0, 12))
            self.world.copy(name := dice.choice(NAMES))
            await asyncio.sleep(dice.uniform(0, 6))
            self.world.restore(name, dice.uniform(0.1, 3), database_alone=True)

    async def _job(self, job):
        dice = self.world.dice("job", job)
        self.origins[job] = dice.choice(NAMES)

        def somewhere():
            return dice.choice(["solo", "many"]) + dice.choice(["", "@a", "@b", "@c"])

        specs = {
            job: TaskSpec(worker=somewhere(), prompt=dice.choice(["fail", "slow", "slow", "hang", "hang"])),
            f"{job}-follows": TaskSpec(follows=job, prompt="answer"),
            f"{job}-after": TaskSpec(worker=somewhere(), prompt="answer", after=[job]),
            f"{job}-any": TaskSpec(worker=somewhere(), prompt="answer", after_any=[job]),
        }
        with contextlib.suppress(*_REFUSALS):
            for task_id, spec in specs.items():
                await self._ask(job, "SendTask", wire.SendTaskRequest(task_id=task_id, spec=spec))
            for _ in range(4):
                await asyncio.sleep(dice.uniform(0, 2))
                task = await self._ask(job, "GetTask", wire.GetTaskRequest(task_id=job))
                if task.state not in ENDINGS and task.node not in ("", task.origin):
                    lose = self.world.crash if dice.random() < 0.3 and task.node in self.world.cores else None
                    (lose or self.world.cut_off)(task.node, dice.uniform(2, 6))
                    await asyncio.sleep(1.5)
                request = wire.AttemptRequest(task_id=job, attempt=task.attempt, abandon=True)
                request.on = somewhere() * (dice.random() < 0.8)
                for _ in range(2):
                    with contextlib.suppress(*_REFUSALS):
                        await self._ask(job, "RetryTask", request)
            await self._ask(job, "CancelTask", wire.AttemptRequest(task_id=job, attempt=1))

    async def _turn(self, core, turn):
        if turn.row.task.kind == "alert":
            return
        await core.store.live()
        task_id, attempt = turn.task_id, turn.attempt
        self.starts[task_id, attempt].append(core.name)
        dice = self.world.dice("turn", task_id, attempt)
        if turn.request == "hang" and attempt == 1:
            if "." not in task_id and dice.random() < 0.5:
                spec = TaskSpec(worker=f"many@{dice.choice(NAMES)}", prompt="hang")
                await core.operations.call(
                    turn.caller, "SendTask", wire.SendTaskRequest(task_id=f"{task_id}.", spec=spec)
                )
            await asyncio.sleep(_FOREVER_S)
            await core.store.live()
            self.never_stopped.add(task_id)
        await asyncio.sleep(dice.uniform(0, 0.5 if turn.request == "answer" else 4))
        await turn.write(f"{task_id}/{attempt}@{core.name} " * dice.choice([1, 2000]))
        if turn.request == "fail" and dice.random() < 0.7:
            raise TurnFailed("worker_error", "it broke")

    def check(self):
        restored = {name for kind, name in self.world.faults if kind == "restore"}
        assert not self.told_of_abandoning, f"nothing takes a move for an ending, but {self.told_of_abandoning} did"
        for (task_id, attempt), nodes in self.starts.items():
            # An origin that has forgotten a move gives the number out again, if its user asks again.
            asked = self.asked[task_id[:2], attempt] if task_id[2:] == "" else ()
            is_forgotten = attempt > 1 and task_id.endswith("follows") and self.origins[task_id[:2]] in restored
            assert len(nodes) <= max(len(asked), 1) or is_forgotten, f"an attempt starts once, but {task_id}: {nodes}"
            assert asked or attempt == 1 or task_id[2:], f"nothing runs unasked, but {task_id}/{attempt} did"
        for name, core in self.world.cores.items():
            assert all(row.ended for row in rows.select(core.store.reader, "")), f"all settles, but not on {name}"
            for table in ("abandoned", "outbox"):
                assert not core.store.reader.one(f"SELECT 1 FROM {table}"), f"all settles, but not {table} on {name}"
        for job, origin in self.origins.items():
            if origin not in restored:
                self._check_job(self.world.cores[origin].store.reader, job, restored)

    def _check_job(self, db, job, restored):
        stored = {row.task.task_id: row for row in rows.select(db, "WHERE sender = '' AND task_id GLOB ?", f"{job}*")}
        if job not in stored:
            return  # Its origin had not heard of the worker yet.
        for dependent in (f"{job}-after", f"{job}-any"):
            ran = sum(len(nodes) for (task_id, _), nodes in self.starts.items() if task_id == dependent)
            assert ran <= 1, f"dependents start once, but not {dependent}"
        row = stored[job]
        if f"{job}-after" in stored:
            is_broken = stored[f"{job}-after"].task.reason_code == "dependency_failed"
            assert is_broken == (row.task.outcome != "completed"), f"only its last attempt counts, but not for {job}"
        records = [*attempts.since(db, row, 1), row.task]
        # A child goes on if its parent stays on the same node.
        left = {job, *[f"{job}."] * (len({task.node for task in records}) > 1)} & self.never_stopped
        assert restored or not left, f"what was abandoned is stopped, but not {left}"
        for task in records:
            assert self.starts.get((job, task.attempt), [task.node]) == [task.node], f"{job} is shown where it ran"
            assert task.reason_code != "moved" or (job, task.attempt) not in self.starts, f"{job} had begun after all"
            self.met.update(filter(None, [task.reason_code, task.late.state and f"late {task.late.state}"]))
            if "completed" in (task.state, task.late.state) and task.node not in restored:
                report = task.report + "".join(text for _, text in reports.pieces(db, row, task.attempt))
                assert len(report) == task.report_chars, f"a report is whole, but not that of {job}/{task.attempt}"
                assert set(report.split()) == {f"{job}/{task.attempt}@{task.node}"}, f"{job} has another's report"


@pytest.fixture
def simulate(tmp_path, logged_errors):
    template = World(tmp_path / "template", "template", lambda core: None)
    template.run(template.found())

    def simulate(seed):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        seen = MovedWork()
        seen.world = world = Islands(shutil.copytree(template.folder, tmp_path / "run"), seed, seen.prepare)

        async def main():
            await world.start()
            await asyncio.sleep(1)
            world.faulty, world.crash_rate = True, 0.01
            asyncio.get_running_loop().call_later(_FAULTY_S, setattr, world, "faulty", False)
            await asyncio.wait_for(seen.run(), 600)
            world.faulty = False
            await asyncio.sleep(3 * _FOREVER_S)
            world.raise_failures()
            assert not logged_errors()
            seen.check()

        world.run(main())
        return seen

    return simulate


@pytest.mark.timeout(60 + 5 * len(SEEDS))
def test_moved_work_counts_once_through_crashes_and_restores(simulate):
    faults, met = Counter(), Counter()
    for seed in SEEDS:
        seen = simulate(seed)
        faults.update(kind for kind, _ in seen.world.faults)
        met += seen.met
    print(dict(faults), dict(met))
    if len(SEEDS) >= 25:
        assert {"away", "crash", "restore"} <= set(faults)
        assert {"abandoned", "moved", "late completed", "late cancelled", "late interrupted"} <= set(met)


def test_it_fails_if_the_old_executor_is_not_told_to_stop(simulate, monkeypatch):
    sabotage(monkeypatch, Abandoned, "_ask", "attempt=attempt, cause", "attempt=attempt + 9, cause")
    with pytest.raises(AssertionError, match="is stopped"):
        for seed in range(40):
            simulate(seed)


def test_it_fails_if_work_that_was_sent_is_taken_for_unsent(simulate, monkeypatch):
    sabotage(monkeypatch, Moves, "_take_back", "self._outbox.withdraw_assignment(tx, row.peer_key, row.seq)", "True")
    with pytest.raises(AssertionError, match=r"had begun after all|is stopped"):
        for seed in range(40):
            simulate(seed)

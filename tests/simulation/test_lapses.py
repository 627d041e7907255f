"""Seeded runs in which workers' accounts are used up or logged out, while nodes crash and the network misbehaves."""

import asyncio
import shutil
from collections import Counter, defaultdict
from functools import partial

import pytest

from covey.v1 import task_service_pb2 as wire
from covey.v1.task_pb2 import TaskSpec
from covey.v1.watcher_pb2 import ListNotificationsRequest
from covey_node.tasks import rows
from covey_node.users.callers import Caller
from covey_node.watchers import notifications
from covey_node.workers.lapses import BACKOFF
from covey_node.workers.setbacks import Setbacks
from covey_node.workers.turn import CannotWork
from covey_node.workers.turns import Turns
from tests.simulation.sabotage import sabotage
from tests.simulation.workload import Workload
from tests.simulation.world import NAMES, World, seeds

SEEDS = seeds("0-24")
STEPS = 3
OWNER = Caller("owner", in_person=True)


class Accounts(Workload):
    """Each worker's account is closed for one stretch of time. A task is some steps, each of which asks the model."""

    def __init__(self):
        super().__init__()
        self.steps, self.lapses, self.begun_paused = defaultdict(list), {}, []
        self.setbacks, self.ends, self.refused_on = Counter(), {}, defaultdict(set)

    def prepare(self, core):
        def moved(tx, row):
            if row.task.state == "running" and not row.executor and row.task.worker in core.catalog.lapses:
                self.begun_paused.append(row.task.task_id)

        core.runners["python"] = core.setbacks.guarding(partial(self._work, core))
        core.trials["python"] = partial(self._ask, core)
        core.lifecycle.moved.all.append(moved)
        core.lifecycle.moved.for_plain.append(moved)
        core.pauses.on_changed.append(partial(self._note_lapses, core))
        self._note_lapses(core)  # Its last life may have ended right after a commit.
        for part in (core.lapses, core.lapse_news):
            self.world.spawn(part.start())

    def closure(self, node, worker):
        """Its start and end by the loop's time, its cause, and whether the agent names the end."""
        dice = self.world.dice("account", node, worker)
        start, cause = dice.uniform(3, 9), dice.choice(["usage_limit", "usage_limit", "not_logged_in"])
        return start, start + dice.choice([0, 1, 40, 100]), cause, cause == "usage_limit" and dice.random() < 0.7

    async def _ask(self, core, turn):
        await asyncio.sleep(0.3)
        start, end, cause, names_it = self.closure(core.name, turn.row.task.worker)
        if start <= (now := asyncio.get_running_loop().time()) < end:
            raise CannotWork(cause, "refused", cause, names_it * (core.clock.now() + end - now))

    async def _work(self, core, turn):
        if turn.row.task.kind == "alert":
            return
        # It knows of earlier steps only if it is told to go on.
        done = self.steps[turn.task_id]
        for step in range(len(done) if turn.follows_a_setback else 0, STEPS):
            try:
                await self._ask(core, turn)
            except CannotWork:
                self.setbacks["begun" if turn.acted else "unstarted"] += 1
                self.refused_on[turn.task_id].add(core.name)
                raise
            if core.store.dead:
                return
            turn.acted = True
            done.append((step, core.name))
        await turn.write("done")

    def _note_lapses(self, core):
        for worker in ("solo", "many"):
            if worker in core.catalog.lapses:
                self.lapses.setdefault((core.name, worker), set()).add(core.catalog.lapses[worker].since)
            elif (core.name, worker) in self.lapses:
                self.ends.setdefault((core.name, worker), asyncio.get_running_loop().time())

    async def send(self, number):
        dice = self.world.dice("job", number)
        await asyncio.sleep(dice.uniform(3, 8))
        origin, spec = dice.choice(NAMES), TaskSpec(prompt="work", worker=dice.choice(["solo", "many"]))
        spec.worker += dice.choice(["", "", "@a", "@b", "@c"])
        await self.insist(origin, OWNER, "SendTask", wire.SendTaskRequest(task_id=f"t{number}", spec=spec))
        self.accepted[f"t{number}"] = origin

    def check(self):
        cores, crashed = self.world.cores, {name for kind, name in self.world.faults if kind == "crash"}
        assert not self.begun_paused, "a paused worker starts no turn"
        for task_id, origin in self.accepted.items():
            task, done = rows.find(cores[origin].store.reader, "owner", task_id).task, self.steps[task_id]
            assert done == [(step, task.node) for step in range(len(done))], f"no step is repeated or moved: {done}"
            is_done = (task.state, task.report, len(done), task.attempt) == ("completed", "done", STEPS, 1)
            assert is_done or task.reason_code == "restart", f"no task fails for a lapse: {task}"
            self.setbacks["went elsewhere"] += is_done and bool(self.refused_on[task_id] - {task.node})
        for node, worker in self.lapses:
            _, end, _, is_named = self.closure(node, worker)
            late_s = 3 if is_named and node not in crashed else BACKOFF.steps_s[3] + 20
            assert end <= self.ends.get((node, worker), 1e9) <= end + late_s, f"a lapse ends in time: {worker}@{node}"
        for name, core in cores.items():
            page = notifications.page(core.store.reader, "owner", ListNotificationsRequest())
            told = Counter(tuple(each.title.split()[2::-2]) for each in page.notifications if not each.watcher_id)
            assert all(count <= len(self.lapses[key]) for key, count in told.items()), f"each is told once: {told}"
            self.setbacks["told of a peer's"] += sum(node != name for node, _ in told)


@pytest.fixture
def simulate(tmp_path, logged_errors):
    template = World(tmp_path / "template", "template", lambda core: None)
    template.run(template.found())

    def simulate(seed):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        seen = Accounts()
        seen.world = world = World(shutil.copytree(template.folder, tmp_path / "run"), seed, seen.prepare)

        async def main():
            await world.start()
            await asyncio.sleep(1)
            world.faulty, world.crash_rate = True, 0.01
            await asyncio.gather(*map(seen.send, range(10)), asyncio.sleep(30))
            world.faulty = False
            await asyncio.sleep(300)
            world.raise_failures()
            assert not logged_errors()
            seen.check()

        world.run(main())
        return seen

    return simulate


@pytest.mark.timeout(30 + len(SEEDS))
def test_work_outlasts_limits_and_lost_logins(simulate):
    setbacks = sum((simulate(seed).setbacks for seed in SEEDS), Counter())
    print(dict(setbacks))
    assert len(SEEDS) < 20 or set(setbacks) == {"begun", "unstarted", "went elsewhere", "told of a peer's"}


@pytest.mark.parametrize(
    ("owner", "method", "old", "new", "promise"),
    [
        (Setbacks, "_judge", "if worker in self._catalog.lapses:", "if False:", "no task fails"),
        (Turns, "_set_back", "if turn.acted:", "if False:", "no step is repeated"),
    ],
)
def test_each_promise_about_lapses_can_fail(simulate, monkeypatch, owner, method, old, new, promise):
    sabotage(monkeypatch, owner, method, old, new)
    with pytest.raises(AssertionError, match=promise):
        for seed in range(25):
            simulate(seed)

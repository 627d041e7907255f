"""Seeded runs in which three origins share one role, while workers come and go, and nodes are killed or restored."""

import asyncio
import contextlib
import shutil
from collections import Counter, defaultdict

import pytest

from covey import errors
from covey.v1 import task_service_pb2 as wire
from covey.v1.node_pb2 import DrainRequest, NameRequest
from covey.v1.task_pb2 import TaskSpec
from covey_node.placing.handing_back import HandingBack, TakingBack
from covey_node.tasks import rows
from covey_node.users.callers import Caller
from covey_node.workers.turn import CannotWork, Setback
from tests.simulation.sabotage import sabotage
from tests.simulation.test_moves import Islands
from tests.simulation.workload import Workload
from tests.simulation.world import NAMES, World, seeds

SEEDS = seeds("0-14")
OWNER = Caller("owner", in_person=True, admin=True)
JOBS, FAULTY_S = 9, 8


def settings(name):
    persistent = str(name == "c").lower()
    fields = f'runner = "python", function = "simulated:turn", role = "crew", persistent = {persistent}'
    return f"workers.hand = {{ {fields}{', concurrency = 1' * (name != 'c')} }}\n"


class Backlog(Workload):
    def __init__(self):
        super().__init__()
        # By task and attempt: the node of each first turn.
        self.began, self.met = defaultdict(list), Counter()

    def prepare(self, core):
        def placed(tx, row):
            dice = self.world.dice("placed", row.task.task_id, tx.now)
            if self.world.faulty and dice.random() < 0.4:
                tx.after_commit(lambda node=row.task.node: self.world.spawn(self._hinder(node, dice)))

        def vacated(tx, row):
            self.met["forgotten" if row.sender else "from a peer" if row.executor else "from here"] += 1

        core.runners["python"] = lambda turn: self._turn(core, turn)
        core.lifecycle.placed.all.append(placed)
        core.lifecycle.vacated.all.append(vacated)

    async def run(self):
        await asyncio.gather(*map(self._job, range(JOBS)))
        # A send that is repeated after a restore may run again, and should.
        if (dice := self.world.dice("restore")).random() < 0.4:
            self.world.copy(name := dice.choice(NAMES))
            await asyncio.sleep(dice.uniform(0.1, 3))
            self.world.restore(name, dice.uniform(0.1, 2), database_alone=True)
        await asyncio.sleep(30)
        # A restore may have brought a pause back.
        await asyncio.gather(*(self.pause(name, paused=False) for name in NAMES))

    def pause(self, name, paused=True):
        return self.insist(name, OWNER, "PauseWorker" if paused else "ResumeWorker", NameRequest(name="hand"))

    async def _job(self, number):
        dice, task_id = self.world.dice("job", number), f"t{number}"
        await asyncio.sleep(dice.uniform(0, 3))
        origin, prompt = dice.choice(NAMES), dice.choice(["answer", "answer", "delegate"])
        target = dice.choice(["crew", "crew", "crew", "hand", f"hand@{dice.choice(NAMES)}"])
        specs = {task_id: TaskSpec(worker=target, prompt=prompt, priority=dice.randint(-1, 1))}
        if dice.random() < 0.3:
            specs[f"{task_id}-next"] = TaskSpec(follows=task_id, prompt="answer")
        with contextlib.suppress(errors.UnknownWorker):
            for name, spec in specs.items():
                await self.insist(origin, OWNER, "SendTask", wire.SendTaskRequest(task_id=name, spec=spec))
                self.accepted[name] = origin
            if dice.random() < 0.2:
                self.cancelled.add(task_id)
                await asyncio.sleep(dice.uniform(0, 0.1))
                await self.insist(origin, OWNER, "CancelTask", wire.AttemptRequest(task_id=task_id))

    async def _hinder(self, name, dice):
        """While a task is on its way there."""
        kind = dice.choices(["pause", "drain", "away"], [3, 2, 1])[0]
        if kind == "away":
            self.world.cut_off(name, dice.uniform(0, 1))
            return
        for undo in (False, True):
            await (self.pause(name, not undo) if kind == "pause" else self._drain(name, undo))
            await asyncio.sleep(dice.uniform(0, 1))

    def _drain(self, name, undo):
        return self.insist(name, OWNER, "Drain", DrainRequest(undo=undo))

    async def _meet_a_limit(self, core, turn):
        """As an agent that cannot work: its worker is paused, and its turn is put back."""

        async def resume():
            await asyncio.sleep(1)
            await self.pause(core.name, paused=False)

        await self.pause(core.name)
        self.world.spawn(resume())
        turn.acted, turn.setback = False, Setback(until=0, outlast=None)
        raise CannotWork("usage_limit", "it is used up", "usage_limit")

    async def _turn(self, core, turn):
        if turn.row.task.kind == "alert":
            return
        await core.store.live()
        if turn.number == 1:
            if self.world.faulty and self.world.dice("limit", turn.task_id, turn.began_at).random() < 0.25:
                await self._meet_a_limit(core, turn)
            self.began[turn.task_id, turn.attempt].append(core.name)
        await asyncio.sleep(self.world.dice("turn", turn.task_id, turn.number).uniform(0, 1.2))
        if turn.request == "delegate" and turn.number == 1:
            for child in (f"{turn.task_id}.{number}" for number in range(2)):
                request = wire.SendTaskRequest(task_id=child, spec=TaskSpec(worker="crew", prompt="answer"), wait=True)
                await core.operations.call(turn.caller, "SendTask", request)
                self.accepted[child] = core.name
        await turn.write(f"on {core.name}")

    def check(self):
        for (task_id, _), nodes in self.began.items():
            assert len(nodes) == 1, f"no attempt is started on two nodes, but {task_id} was on {nodes}"
        restored = {name for kind, name in self.world.faults if kind == "restore"}
        stored = {}
        for name, core in self.world.cores.items():
            stored[name] = {row.task.task_id: row.task for row in rows.select(core.store.reader, "")}
            assert not core.store.reader.one(f"SELECT 1 FROM tasks WHERE {rows.OPEN_SQL}"), f"all ends, not on {name}"
            for table in ("provisional", "outbox", "unconfirmed"):
                assert not core.store.reader.one(f"SELECT 1 FROM {table}"), f"all settles, but not {table} on {name}"
            assert not (core.dispatcher.reserved or core.dispatcher.reserved_processes), f"{name} keeps a slot"
            assert not any(core.lifecycle.open_counts.values()), f"{name} counts an open task"
        for task_id, origin in self.accepted.items():
            if not restored:
                self._check_task(task_id, origin, stored)

    def _check_task(self, task_id, origin, stored):
        task = stored[origin][task_id]
        assert task.attempt == 1, f"a hand-back is no attempt, but {task_id} has had another"
        assert self.began.get((task_id, 1), [task.node]) == [task.node], f"{task_id} is shown where it ran"
        holders = {name for name, tasks in stored.items() if task_id in tasks}
        assert holders <= {origin, task.node}, f"who hands a task back forgets it, but {holders} have {task_id}"
        is_cancelled = task.state == "cancelled" and task_id.partition(".")[0] in self.cancelled
        assert is_cancelled or task.state in ("completed", "interrupted"), f"{task_id} is {task.state}: {task.reason}"
        if task.follows and (followed := stored[origin][task.follows]).turns:
            assert task.node == followed.node, f"a follow-up goes where its session is, but not {task_id}"
            assert not task.turns or task.session == followed.session, f"{task_id} has another session"


@pytest.fixture
def simulate(tmp_path, logged_errors):
    template = World(tmp_path / "template", "template", lambda core: None)
    template.run(template.found(settings))

    def simulate(seed, story=None):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        seen = Backlog()
        seen.world = world = Islands(shutil.copytree(template.folder, tmp_path / "run"), seed, seen.prepare)

        async def main():
            await world.start()
            await asyncio.sleep(1)
            world.faulty, world.crash_rate = not story, 0.004
            asyncio.get_running_loop().call_later(FAULTY_S, setattr, world, "faulty", False)
            await asyncio.wait_for(story(seen) if story else seen.run(), 600)
            await asyncio.sleep(90)
            world.raise_failures()
            assert not logged_errors()
            seen.check()

        world.run(main())
        return seen

    return simulate


@pytest.mark.timeout(60 + 3 * len(SEEDS))
def test_no_attempt_is_started_on_two_nodes_through_hand_backs_crashes_and_restores(simulate):
    faults, met = Counter(), Counter()
    for seed in SEEDS:
        seen = simulate(seed)
        faults.update(kind for kind, _ in seen.world.faults)
        met += seen.met
    print(dict(faults), dict(met))
    if len(SEEDS) >= 15:
        assert {"away", "crash", "restore", "repeat", "drop"} <= set(faults)
        assert met["from a peer"] > met["forgotten"] > 0 < met["from here"]


def test_it_fails_if_an_executor_keeps_what_it_hands_back(simulate, monkeypatch):
    sabotage(monkeypatch, HandingBack, "_hand_back_if_stuck", "self._drop(tx, row)", "self._room.left(tx, row)")
    with pytest.raises(AssertionError, match="on two nodes"):
        for seed in range(15):
            simulate(seed)


async def a_hand_back_is_heard_again(seen):
    """`b` hands the task back, and hears no acknowledgement. It runs on `c`, and then `a` forgets both."""
    world, pause = seen.world, seen.pause
    a, b, c = (world.cores[name] for name in NAMES)

    def once_placed(name):
        if name == "a" and a.store.reader.one("SELECT 1 FROM tasks WHERE executor = 'b'"):
            world.on_commit = lambda name: None
            world.copy("a")
            b.catalog.paused.add("hand")
            b.mesh.links.on_frame.remove(b.outbox._received)

    await asyncio.gather(pause("a"), pause("c"))
    world.on_commit = once_placed
    request = wire.SendTaskRequest(task_id="t", spec=TaskSpec(worker="crew", prompt="answer"))
    await seen.insist("a", OWNER, "SendTask", request)
    await pause("c", paused=False)
    await asyncio.sleep(10)
    assert seen.began == {("t", 1): [c.name]}
    await pause("c")
    b.catalog.paused.clear()
    world.restore("a", 1, database_alone=True)
    b.mesh.links.on_frame.append(b.outbox._received)


async def the_link_falls_before_the_task_is_sent(seen):
    """`a` places it on `b`, and their link is gone by the end of that commit."""
    a, pause = seen.world.cores["a"], seen.pause

    def placed(tx, row):
        if row.executor == "b":
            seen.world.cut_off("b", 60)
            while link := a.mesh.links.get("b"):
                a.mesh.links.close(link)

    await asyncio.gather(pause("a"), pause("c"))
    a.lifecycle.placed.all.append(placed)
    request = wire.SendTaskRequest(task_id="t", spec=TaskSpec(worker="crew", prompt="answer"))
    await seen.insist("a", OWNER, "SendTask", request)
    await pause("c", paused=False)
    await asyncio.sleep(10)
    assert (seen.began, seen.met) == ({("t", 1): ["c"]}, {"from a peer": 1}), "it does not wait for b"


def test_a_task_that_was_never_sent_is_taken_back_when_the_link_falls(simulate):
    simulate(0, the_link_falls_before_the_task_is_sent)


def test_a_restored_origin_does_not_place_what_was_handed_back_again(simulate, monkeypatch):
    simulate(0, a_hand_back_is_heard_again)
    sabotage(monkeypatch, TakingBack, "restored", "DELETE FROM provisional", "SELECT 1")
    with pytest.raises(AssertionError, match="on two nodes"):
        simulate(0, a_hand_back_is_heard_again)

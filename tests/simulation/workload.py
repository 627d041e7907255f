"""What users and workers do in a simulated run, and what they saw, kept apart from the nodes' own word."""

import asyncio
import contextlib
from collections import Counter, defaultdict

from covey import ENDINGS, errors
from covey.v1 import task_service_pb2 as wire
from covey.v1.item_pb2 import AddItemRequest, ClaimItemRequest
from covey.v1.task_pb2 import TaskSpec
from covey_node.tasks import rows
from covey_node.users.callers import Caller
from covey_node.workers.turn import TurnFailed
from tests.simulation.world import NAMES

JOBS = 4


def somewhere(dice):
    return dice.choice(["solo", "many"]) + dice.choice(["", "@a", "@b", "@c", "@b", "@c"])


class Workload:
    def __init__(self):
        self.world = None
        # By task id: its origin and user, and the attempts that someone asked for.
        self.accepted, self.attempts_asked = {}, defaultdict(lambda: 1)
        self.starts, self.users_seen = Counter(), defaultdict(set)
        self.endings, self.told, self.winners = defaultdict(list), Counter(), set()
        self.cancelled, self.dependents = set(), set()

    def prepare(self, core):
        def ended(tx, row):
            task = row.task
            ending = (core.name, task.state, task.report)
            tx.after_commit(lambda key=(task.task_id, task.attempt): self.endings[key].append(ending))

        core.runners["python"] = lambda turn: self._turn(core, turn)
        core.lifecycle.ended.all.append(ended)
        core.lifecycle.ended.for_plain.append(ended)

    async def run(self):
        await asyncio.gather(*map(self._job, range(JOBS)), self._contest())

    async def finish_orphans(self):
        """A child may wait for the user after its parent was interrupted. The user then ends it."""
        for name, core in self.world.cores.items():
            for row in rows.select(core.store.reader, "WHERE has_attention AND sender = ''"):
                request = wire.AttemptRequest(task_id=row.task.task_id)
                await self.insist(name, Caller(row.scope, in_person=True), "CancelTask", request)
        await asyncio.sleep(60)

    async def insist(self, node, caller, method, request):
        while True:
            with contextlib.suppress(errors.Unavailable):
                return await self.world.call(node, caller, method, request)
            await asyncio.sleep(0.5)

    async def _job(self, number):
        dice, task_id = self.world.dice("job", number), f"t{number}"
        await asyncio.sleep(dice.uniform(0, 2))
        origin = dice.choice(NAMES)
        scope, user = (self.world.ada, "ada") if origin == "b" else ("owner", f"owner@{origin}")
        caller = Caller(scope, in_person=True)
        earlier = [name for name, known in self.accepted.items() if known == (origin, user) and "." not in name]
        spec = TaskSpec(worker=somewhere(dice), prompt=dice.choice(["answer", "fail", "long", "delegate", "delegate"]))
        getattr(spec, dice.choice(["after", "after_any"])).extend(earlier[-1:] * dice.randint(0, 1))

        async def twice(method, request):
            await self.insist(origin, caller, method, request)
            await asyncio.sleep(dice.uniform(0, 2))
            await self.insist(origin, caller, method, request)

        self.users_seen[task_id].add(user)
        self.dependents.update([task_id] if spec.after else [])
        try:
            await twice("SendTask", wire.SendTaskRequest(task_id=task_id, spec=spec))
        except errors.UnknownWorker:
            return  # The origin had not heard of any such worker yet.
        self.accepted[task_id] = (origin, user)
        if dice.random() < 0.3:
            self.cancelled.add(task_id)
            await twice("CancelTask", wire.AttemptRequest(task_id=task_id, attempt=1))
        task = await self._see_through(origin, caller, task_id)
        if task.outcome != "completed":
            self.attempts_asked[task_id] = 2
            await twice("RetryTask", wire.AttemptRequest(task_id=task_id, attempt=1))
            await self._see_through(origin, caller, task_id)

    async def _see_through(self, origin, caller, task_id):
        while True:
            request = wire.WaitTaskRequest(task_id=task_id, timeout_s=3)
            if (task := (await self.insist(origin, caller, "WaitTask", request)).task).state in ENDINGS:
                return task
            for need in (need for need in task.attention if need.kind != "unreachable"):
                with contextlib.suppress(errors.NotFound):
                    await self.insist(origin, caller, "WaiveTask", wire.TaskRequest(task_id=need.task_id))

    async def _contest(self):
        item = await self.insist("a", Caller(self.world.ada), "AddItem", AddItemRequest(key="prize", title="one owner"))
        ada = Caller(self.world.ada, home="b", token="token")

        async def claim(node, owner):
            with contextlib.suppress(errors.TaskAlreadyClaimed):
                await self.insist(node, ada, "ClaimItem", ClaimItemRequest(id=item.id, owner=owner))
                self.winners.add(owner)

        await asyncio.gather(*(claim(node, f"{node}{number}") for node in "bc" for number in range(2)))

    async def _turn(self, core, turn):
        task_id, attempt = turn.task_id, turn.attempt
        if turn.row.task.kind == "alert":
            return
        dice = self.world.dice("turn", task_id, attempt, turn.number)
        self.starts[task_id, attempt, turn.number] += 1
        self.users_seen[task_id.partition(".")[0]].add(turn.user)
        for handoff in turn.handoffs:
            # A retried parent may find an ending in its inbox at first, and then ask for it again.
            if handoff.task_id.startswith(f"{task_id}.") and turn.number > 1:
                self.told[task_id, attempt, handoff.task_id, handoff.attempt] += 1
        await asyncio.sleep(dice.uniform(0, 0.6))
        if turn.request == "fail" and dice.random() < 0.8:
            raise TurnFailed("worker_error", "it broke")
        if turn.request == "delegate" and turn.number == 1:
            for number in range(3):
                await self._delegate(core, turn, f"{task_id}.{number}")
        await turn.write(f"{task_id}/{attempt} " * (2000 if turn.request == "long" else 1))

    async def _delegate(self, core, turn, child):
        # A retried parent asks for the same children again.
        dice = self.world.dice("child", child)
        prompt = dice.choice(["answer", "answer", "fail", "delegate" if child.count(".") < 2 else "answer"])
        spec = TaskSpec(worker=f"many@{dice.choice(NAMES)}", prompt=prompt, required=dice.random() < 0.3)
        await core.operations.call(turn.caller, "SendTask", wire.SendTaskRequest(task_id=child, spec=spec, wait=True))
        self.accepted[child] = (core.name, turn.user)

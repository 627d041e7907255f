"""Clients on every node, which send to every node and note what they are told."""

import asyncio
import contextlib
import itertools
import random

from covey.errors import CoveyError, Unavailable
from tests.chaos.audit import Sent
from tests.chaos.work import FAIL, LONG, PARENT, PLAIN, ROLE

# Each pair of nodes has senders of its own, so that a stalled pair does not idle the rest. So has each
# node for the role, which any may run.
SENDERS_PER_PAIR = 32


async def _until_answered(call, *arguments, **options):
    while True:
        with contextlib.suppress(Unavailable):
            return await call(*arguments, **options)
        await asyncio.sleep(0.2)


class Traffic:
    def __init__(self, seed, clients):
        """`clients` has, for each node, that of the user `user-NODE`."""
        self.sent, self.ended, self.allowed = [], 0, 0
        self._seed, self._clients = seed, clients
        self.numbers = asyncio.Queue()
        self._moved = asyncio.Event()

    def senders(self):
        pairs = list(itertools.product(self._clients, [*self._clients, ""]))
        return [self._keep_sending(*pair) for _ in range(SENDERS_PER_PAIR) for pair in pairs]

    def allow(self, total):
        for number in range(self.allowed, total):
            self.numbers.put_nowait(number)
        self.allowed = total

    async def until(self, condition):
        while not condition():
            self._moved.clear()
            await self._moved.wait()

    async def _keep_sending(self, origin, executor):
        while True:
            await self._send(await self.numbers.get(), origin, executor)
            self.ended += 1
            self._moved.set()

    async def _send(self, number, origin, executor):
        chance, client, task_id = random.Random(f"{self._seed} {number}"), self._clients[origin], f"t{number}."
        (kind,) = chance.choices([PLAIN, FAIL, LONG, PARENT], [945, 20, 5, 30])
        prompt = f"{kind} {chance.choice([0, 0, 20, 200])} {chance.getrandbits(64):x}"
        sent = Sent(task_id, f"user-{origin}", origin, executor, prompt, cancel_asked=chance.random() < 0.02)
        target = f"work@{executor}" if executor else ROLE
        await _until_answered(client.send, target, prompt, task_id=task_id)
        self.sent.append(sent)
        self._moved.set()
        try:
            if sent.cancel_asked:
                await _until_answered(client.cancel, task_id, attempt=1)
            # Not `run`, which would make a lost task anew and so hide the loss.
            sent.heard = (await _until_answered(client.wait, task_id)).state
            if chance.random() < 0.05:
                await _until_answered(client.send, target, prompt, task_id=task_id)
        except CoveyError as error:
            sent.heard = error.code

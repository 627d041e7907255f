"""An event loop whose time jumps to the next timer, and a store that crashes when it is told to."""

import asyncio
import selectors

from covey_node.clock import Clock
from covey_node.store.database import Store


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is left"
        self.now += timeout
        return []


class TimelessLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    def run_in_executor(self, executor, function, *arguments):
        """Without a thread, whose pace no seed could fix."""
        done = self.create_future()
        try:
            done.set_result(function(*arguments))
        except Exception as error:
            done.set_exception(error)
        return done


class LoopClock(Clock):
    def __init__(self, dice):
        self._dice, self._worked_s = dice, 0.0

    def worked_s(self):
        """Now and then a step is slow, which cuts a group of writes or a cascade in two."""
        self._worked_s += self._dice.choice([0, 0, 0, 0.02])
        return self._worked_s

    def now(self):
        return 2_000_000_000 + asyncio.get_running_loop().time()


class MortalStore(Store):
    """Real SQLite without threads. A dead one commits nothing more, so its node can say nothing more."""

    def __init__(self, path, clock, dice, may_crash, committed):
        super().__init__(path, clock)
        self._writer.execute("PRAGMA synchronous=OFF")
        self._dice, self._may_crash, self._committed, self.dead = dice, may_crash, committed, False

    def die(self):
        self.dead = True
        self._writer.rollback()

    def release(self):
        for connection in (self._scanning, self._reading, self._writer):
            connection.close()

    async def scan(self, read):
        return read(self.reader)

    async def _commit(self, group):
        await self.live()
        await super()._commit(group)

    async def _sync(self):
        await asyncio.sleep(self._dice.uniform(0.001, 0.02))
        await self.live(crash=True)
        self._writer.commit()
        self._committed()
        await self.live(crash=True)

    async def live(self, crash=False):
        """Whoever works for a dead node gets no further."""
        if crash and not self.dead:
            self._may_crash()
        if self.dead:
            await asyncio.Future()

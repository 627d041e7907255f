"""How long to pause before something that has failed is tried again."""

import asyncio
import random
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Backoff:
    """A series of delays, of which the last repeats. Without a spread it leaves nothing to chance."""

    steps_s: tuple[float, ...]
    # The share by which a delay may fall short, so that those who failed together do not return together.
    spread: float = 0

    @classmethod
    def doubling(cls, first_s: float, longest_s: float, *, spread: float = 0) -> Self:
        steps_s = [first_s]
        while steps_s[-1] < longest_s:
            steps_s.append(min(steps_s[-1] * 2, longest_s))
        return cls(tuple(steps_s), spread)

    def delay_s(self, retries_made: int) -> float:
        return self.steps_s[min(retries_made, len(self.steps_s) - 1)] * random.uniform(1 - self.spread, 1)

    def pauses(self) -> "Pauses":
        return Pauses(self)


class Pauses:
    """One loop's way through a back-off."""

    def __init__(self, backoff: Backoff) -> None:
        self._backoff, self._made = backoff, 0

    def next_s(self) -> float:
        self._made += 1
        return self._backoff.delay_s(self._made - 1)

    async def wait(self) -> None:
        await asyncio.sleep(self.next_s())

    def reset(self) -> None:
        self._made = 0

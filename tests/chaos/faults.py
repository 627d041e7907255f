"""The faults of a run: drawn from the seed, and done to real processes and packets."""

import asyncio
import itertools
import random
import signal
from dataclasses import dataclass

from tests.chaos.network import HOSTS

KINDS = KILL, STOP, ONE_WAY, PARTITION, LOSS = "SIGKILL", "SIGSTOP", "one-way cut", "partition", "packet loss"
# Longer than a link's pings take to give up, so that it breaks instead of stalling.
LONG_S = 35
# It shares no factor with the number of kinds, and their order is shuffled, so any kind may be long.
_LONG_EVERY = 23


@dataclass(frozen=True)
class Fault:
    number: int
    kind: str
    victims: tuple[str, ...]
    lasts_s: float
    percent: int

    @property
    def routes(self):
        inward = list(itertools.product(sorted(set(HOSTS) - set(self.victims)), self.victims))
        outward = [route[::-1] for route in inward]
        return (inward if self.number % 2 else outward) if self.kind == ONE_WAY else inward + outward


def draw(seed, count):
    """Every five faults have one of each kind."""
    chance, faults = random.Random(seed), []
    while len(faults) < count:
        for kind in chance.sample(KINDS, len(KINDS)):
            number = len(faults) + 1
            victims = chance.sample(HOSTS, 1 if kind == STOP else chance.choice([1, 1, 1, 2]))
            lasts_s = chance.uniform(0.2, 3) if number % _LONG_EVERY else LONG_S
            percent = chance.choice([5, 20, 50]) if kind == LOSS else 100
            faults.append(Fault(number, kind, tuple(sorted(victims)), lasts_s, percent))
    return faults[:count]


async def inflict(fault, network, nodes):
    """Returns once it is healed, with the number of packets that it dropped."""
    victims = [nodes[name] for name in fault.victims]
    if fault.kind not in (KILL, STOP):
        label = f"fault{fault.number}"
        await asyncio.to_thread(network.drop, label, fault.routes, fault.percent)
        await asyncio.sleep(fault.lasts_s)
        return await asyncio.to_thread(network.mend, label, fault.routes)
    for node in victims:
        assert node.process.poll() is None, f"{node.name} died by itself:\n{node.log()[-3000:]}"
        node.process.send_signal(signal.SIGKILL if fault.kind == KILL else signal.SIGSTOP)
    await asyncio.sleep(fault.lasts_s)
    if fault.kind == KILL:
        await asyncio.gather(*(node.restart() for node in victims))
    else:
        victims[0].process.send_signal(signal.SIGCONT)
    return 0

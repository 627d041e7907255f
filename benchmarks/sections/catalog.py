"""The sections, in the order in which they run and are printed."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from benchmarks.results import Reading
from benchmarks.sections import (
    against,
    backlog,
    cli,
    drain,
    floods,
    idle,
    landing,
    mesh,
    peers,
    plans,
    relay,
    soak,
    stored,
    wake,
    watchers,
)
from benchmarks.sizes import Sizes


@dataclass(frozen=True)
class Section:
    title: str
    measure: Callable[[Sizes], AsyncIterator[Reading]]
    by_default: bool = True


SECTIONS = {
    "peers": Section("Beside other systems", peers.measure),
    "stored": Section("A large store", stored.measure),
    "drain": Section("A long queue", drain.measure),
    "idle": Section("An idle node", idle.measure),
    "cli": Section("The command line", cli.measure),
    "wake": Section("Waking a `command` worker", wake.measure),
    "watchers": Section("Watchers", watchers.measure),
    "plans": Section("Large plans", plans.measure),
    "backlog": Section("A backlog for a role", backlog.measure),
    "landing": Section("Runs of the tests for a landing", landing.measure),
    "mesh": Section("A mesh", mesh.measure),
    "relay": Section("A relay", relay.measure),
    "members": Section("The list of members", mesh.measure_list),
    "floods": Section("Floods", floods.measure),
    "against": Section("Against the last release", against.measure, by_default=False),
    "soak": Section("A long run", soak.measure, by_default=False),
}

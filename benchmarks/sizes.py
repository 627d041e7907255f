"""How much is measured: in earnest, or only enough to show that every section works."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rounds: int
    # For the sections in which one round takes half a minute or more.
    long_rounds: int
    phase_s: float
    warm_up_s: float
    settle_s: float
    # The interval of the links' keepalive, so that every window holds the same share of it.
    idle_s: float
    samples: int
    stored_tasks: int
    queued_tasks: int
    workers: int
    plan_tasks: int
    nodes: int
    soak_s: float
    # Words that choose among the systems of the `peers` section. With none, all are measured.
    systems: tuple[str, ...] = ()
    # With none, all floods.
    floods: tuple[str, ...] = ()
    flood_rounds: int = 1
    flood_scale: float = 1
    # Another checkout of Covey, whose nodes are flooded in place of this one's, or measured beside them.
    checkout: str = ""
    landings: int = 20
    backlog_scale: float = 1
    bundle_mb: int = 100
    # The nodes of `members`.
    members: int = 50
    # The rounds of `against`.
    new_nodes: int = 20


FULL = Sizes(
    rounds=5,
    long_rounds=3,
    phase_s=3,
    warm_up_s=0.5,
    settle_s=1,
    idle_s=15,
    samples=40,
    stored_tasks=1_000_000,
    queued_tasks=100_000,
    workers=10_000,
    plan_tasks=10_000,
    nodes=20,
    soak_s=600,
)
SMOKE = Sizes(
    rounds=1,
    long_rounds=1,
    phase_s=0.05,
    warm_up_s=0,
    settle_s=0,
    idle_s=0.1,
    samples=1,
    stored_tasks=2_000,
    queued_tasks=200,
    workers=20,
    plan_tasks=100,
    nodes=3,
    soak_s=0.3,
    flood_scale=0.01,
    landings=3,
    backlog_scale=0.001,
    bundle_mb=1,
    members=3,
    new_nodes=1,
)

"""The systems that are compared, and what each needs. A driver is imported only when it is used."""

import pkgutil
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from benchmarks.load import Load
from benchmarks.servers import Servers


@dataclass(frozen=True)
class System:
    name: str
    driver: str
    packages: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    def start(self, servers: Servers) -> AbstractAsyncContextManager[Load]:
        started: AbstractAsyncContextManager[Load] = pkgutil.resolve_name(f"{__package__}.{self.driver}")(servers)
        return started


ONE_NODE = System("Covey, one node", "covey:one_node")
TWO_NODES = System("Covey, across two nodes", "covey:two_nodes")
PEERS = (
    System("Huey on SQLite", "huey:start", ("huey",)),
    System("Celery on Redis", "celery:start", ("celery", "redis"), ("redis-server",)),
    System("DBOS on SQLite", "dbos:start", ("dbos",)),
    System("Temporal's dev server", "temporal:start", ("temporalio",), ("temporal",)),
    System("a2a-sdk on SQLite", "a2a:start", ("a2a-sdk", "sqlalchemy", "aiosqlite")),
)


def chosen(words: Sequence[str]) -> list[System]:
    systems = [ONE_NODE, TWO_NODES, *PEERS]
    return [system for system in systems if not words or any(word.lower() in system.name.lower() for word in words)]

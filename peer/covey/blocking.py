"""The client for code that has no event loop."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from covey.audit import BlockingAudit
from covey.checks import BlockingChecks
from covey.client import Client
from covey.items import BlockingItems
from covey.landings import BlockingLandings
from covey.memory import BlockingRemembering
from covey.orders import BlockingOrders
from covey.parts import Twin, blocking, finish
from covey.planning import BlockingPlans
from covey.schedules import BlockingSchedules
from covey.watchers import BlockingWatchers
from covey.worktrees import BlockingWorktrees


class BlockingClient(Twin[Client]):
    """`Client` without `await`. Threads may share one, and their calls are batched together."""

    def __init__(
        self,
        *,
        home: Path | str | None = None,
        credential: str | None = None,
        address: str | None = None,
        connect_timeout_s: float = 10,
        reconnect_timeout_s: float = 120,
    ) -> None:
        self._inner = Client(
            home=home,
            credential=credential,
            address=address,
            connect_timeout_s=connect_timeout_s,
            reconnect_timeout_s=reconnect_timeout_s,
        )
        self.items = BlockingItems(self._inner.items)
        self.plans = BlockingPlans(self._inner.plans)
        self.landings = BlockingLandings(self._inner.landings)
        self.orders = BlockingOrders(self._inner.orders)
        self.audit = BlockingAudit(self._inner.audit)
        self.worktrees = BlockingWorktrees(self._inner.worktrees)
        self.checks = BlockingChecks(self._inner.checks)
        self.schedules = BlockingSchedules(self._inner.schedules)
        self.watchers = BlockingWatchers(self._inner.watchers)
        self.memory = BlockingRemembering(self._inner.memory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def follow(self, task_id: str, *, live: bool = True, attempt: int = 0) -> Iterator[str]:
        """Yields the report from its start. With `live` it goes on until the attempt ends."""
        pages = self._inner.follow(task_id, live=live, attempt=attempt)

        async def next_page() -> str | None:
            return await anext(pages, None)

        while (text := finish(next_page())) is not None:
            yield text

    close = blocking(Client.close)
    call = blocking(Client.call)
    send = blocking(Client.send)
    run = blocking(Client.run)
    follow_up = blocking(Client.follow_up)
    message = blocking(Client.message)
    wait = blocking(Client.wait)
    get = blocking(Client.get)
    list_tasks = blocking(Client.list_tasks)
    output_page = blocking(Client.output_page)
    output = blocking(Client.output)
    cancel = blocking(Client.cancel)
    retry = blocking(Client.retry)
    waive = blocking(Client.waive)
    approve = blocking(Client.approve)
    deny = blocking(Client.deny)
    send_plan = blocking(Client.send_plan)
    tree = blocking(Client.tree)
    inbox = blocking(Client.inbox)
    status = blocking(Client.status)
    wait_for_change = blocking(Client.wait_for_change)
    workers = blocking(Client.workers)
    evict_worker = blocking(Client.evict_worker)
    pause_worker = blocking(Client.pause_worker)
    resume_worker = blocking(Client.resume_worker)
    add_user = blocking(Client.add_user)
    replace_token = blocking(Client.replace_token)
    users = blocking(Client.users)
    remove_user = blocking(Client.remove_user)
    invite = blocking(Client.invite)
    join = blocking(Client.join)
    enroll_peer = blocking(Client.enroll_peer)
    peers = blocking(Client.peers)
    remove_peer = blocking(Client.remove_peer)
    promote_peer = blocking(Client.promote_peer)
    set_standby = blocking(Client.set_standby)
    drain = blocking(Client.drain)
    settings = blocking(Client.settings)
    configure = blocking(Client.configure)

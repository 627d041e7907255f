"""What a start does with all that the last run left. A step or a record that fails is set aside, and the rest go on."""

from collections.abc import Awaitable, Callable
from functools import partial

from covey_node.app.core import Core
from covey_node.store import aside, culprits
from covey_node.store.copying import take_mark
from covey_node.store.transaction import Tx
from covey_node.workers.recovery import recover


def settle(core: Core, tx: Tx) -> None:
    aside.forget_steps(tx)
    # A restore and `recover` are never passed over as a whole, or a task that may have acted could run again.
    for step in core.on_restored if take_mark(tx) else ():
        step(tx)
    culprits.as_step(tx, core.casualties.find_unreadable)
    recover(tx, core.lifecycle, core.stopping, core.catalog)
    for step in core.on_recovering:
        culprits.as_step(tx, step)


async def start(core: Core, step: Callable[[], Awaitable[None]]) -> None:
    try:
        await step()
    except Exception as error:
        await core.store.write_until_stored(partial(aside.keep, aside.failed_step(step, error)))

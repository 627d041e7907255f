"""Adds work orders to a node."""

from functools import partial
from typing import NamedTuple

from covey.errors import WrongState
from covey.v1.order_pb2 import StartOrderRequest
from covey_node.app.core import Core
from covey_node.operations.draining import counted
from covey_node.operations.fleets import Fleets
from covey_node.operations.homes import Homes
from covey_node.operations.orders import Orders
from covey_node.operations.runs import Running
from covey_node.operations.tools.stepping import StepTool
from covey_node.orders.access import Access
from covey_node.orders.conductor import Conductor
from covey_node.orders.records import Records, no_such_order
from covey_node.orders.runs import Runs, forget_run
from covey_node.orders.settings import OrderSettings
from covey_node.orders.shelf import Shelf
from covey_node.spool import Spool
from covey_node.store.transaction import Tx
from covey_node.tasks.pruning import Expiry
from covey_node.users.callers import Caller


class OrderParts(NamedTuple):
    runs: Runs
    conductor: Conductor


def install(core: Core) -> OrderParts:
    def settings() -> OrderSettings:
        return core.settings.current.orders

    def start_here(tx: Tx, caller: Caller, order_id: str, key: str) -> str:
        if home := homes.elsewhere(caller, order_id, no_such_order):
            raise WrongState(f"{order_id} lives on {home}, so its schedule belongs in that node's settings")
        return runs.start(tx, caller, access.sight(caller), StartOrderRequest(id=order_id, key=key)).task_id

    store, changes, logs = core.store, core.changes, core.home.path / "orders" / "logs"
    records = Records(core.name)
    uploads = Spool(core.home.path / "orders" / "uploads", core.clock, keep_s=3600, max_uploads=16)
    access = Access(core.catalog, core.mesh.directory, settings)
    homes = Homes(core.name, core.mesh.links, core.forwarding)
    shelf = Shelf(store, records, core.host, uploads, changes, settings)
    runs = Runs(records, core.host, core.lifecycle, core.intake, changes, core.mesh.directory, settings)
    orders = Orders(store, records, shelf, uploads, access, homes)
    running = Running(
        store, core.clock, changes, records, runs, access, homes, core.errands, logs, lambda: core.sending.stopping
    )
    for group in (orders, running, Fleets(core.mesh.links, core.workers, uploads, orders, running)):
        core.operations.add(group)
    core.start_order = start_here
    core.draining.residents["orders"] = counted("FROM orders")

    conductor = Conductor(store, records, runs, logs, core.on_progress, settings)
    step_tool = StepTool(conductor.executions)
    core.tools.add(step_tool.definition())
    core.tools.filters.append(step_tool.fits)

    expiry = Expiry("runs", "ended_at", lambda: settings().keep_days, partial(forget_run, logs))
    core.pruning.expiries.append(expiry)
    runs.on_ended.append(partial(core.pruning.expect, expiry))
    core.on_recovering.append(runs.recover)
    core.on_started.append(uploads.sweep)
    return OrderParts(runs, conductor)

"""What of a user's landings needs them."""

import shlex

from covey.landings import moves_by_command
from covey.limits import MAX_ATTENTION
from covey.v1.node_pb2 import Status
from covey.v1.task_pb2 import Attention
from covey.words import LandingState as State
from covey_node.landing import records
from covey_node.store.transaction import Reader
from covey_node.users.callers import Caller


def add_to_status(db: Reader, caller: Caller, status: Status) -> None:
    listed, needs = records.listed(db, caller.scope, records.held_up(db, caller.scope)), []
    for queue in listed.queues:
        entries = [entry for entry in listed.landings if entry.queue_id == queue.id]
        branch, passed = queue.tip.branch, any(entry.state == State.PASSED for entry in entries)
        if passed and (queue.obstacle or moves_by_command(queue)):
            text = f"tested work waits for {branch} in {queue.tip.path} to move" + (queue.obstacle and ": ")
            needs.append(Attention(kind="landing", text=text + queue.obstacle, action=records.move_command(queue)))
        needs += [
            Attention(
                kind="landing",
                task_id=entry.task_id,
                text=f"{entry.name} was left out of {branch}: {entry.reason[:400]}",
                action=f"{entry.action}, or covey land cancel {shlex.quote(entry.name)}",
            )
            for entry in entries
            if entry.action
        ]
    status.attention.extend(needs[: max(MAX_ATTENTION - len(status.attention), 0)])

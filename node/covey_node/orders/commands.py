"""Runs one command of an order in its worker's sandbox."""

import asyncio
from dataclasses import dataclass

from covey.limits import MIB
from covey.shortage import raise_if_shortage
from covey_node.orders.logs import Log
from covey_node.orders.values import OUTPUTS
from covey_node.trees.reaching import provide
from covey_node.workers import networks
from covey_node.workers.surroundings import advice, caches, confine, environment
from covey_node.workers.turn import ActiveTurn
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.toolchains import Room

MAX_OUTPUT_BYTES = 16 * MIB
_TAIL_BYTES = 2000


@dataclass(frozen=True, slots=True)
class Ending:
    # None if it gave none.
    status: int | None
    # As in "execute exited with status 1".
    told: str
    # The end of what it printed.
    tail: str

    @property
    def passed(self) -> bool:
        return self.status == 0


async def run(turn: ActiveTurn, command: str, log: Log, timeout_s: float) -> Ending:
    """All its users write this workspace, so a command gets none of the starter's token, session or turns' caches."""
    workspace, tail = turn.workspace, bytearray()
    own = provide(caches(turn.host, turn.row.scope, f"orders/{turn.row.task.worker}"))
    env = environment(turn, Room(own, own)) | {"TASK_ID": turn.task_id, "TASK_ARTIFACT_DIR": str(workspace / OUTPUTS)}
    del env["COVEY_CREDENTIAL"]
    confinement = confine(
        turn.host, turn.settings, writable=(workspace, own), readable=(), network=networks.of_turn(turn)
    )
    limits = turn.host.catalog.limits(turn.row.task.worker, turn.settings)
    status, printed_bytes = None, 0
    try:
        async with (
            asyncio.timeout(timeout_s),
            process_tree(
                ["/bin/sh", "-c", f"exec 2>&1; {command}"],
                cwd=workspace,
                env=env,
                confinement=confinement,
                limits=limits,
            ) as process,
        ):
            log.say(f"$ {command}")
            process.stdin.close()
            # A syntax error is reported before the redirection.
            for stream in (process.stdout, process.stderr):
                while data := await stream.read(MIB):
                    log.write(data[: max(MAX_OUTPUT_BYTES - printed_bytes, 0)])
                    printed_bytes += len(data)
                    tail[:] = (tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            status = await process.wait()
        told = f"exited with status {status}"
        if status and (cause := limits.cause(f"{told} {tail.decode(errors='replace')}")):
            told += f", and {cause}"
        if status:
            told += advice(turn, tail.decode(errors="replace"))
    except TimeoutError:
        told = f"passed its time limit of {timeout_s:g} s (orders.command_timeout_s)"
    except OSError as error:
        raise_if_shortage(error)
        log.say(f"$ {command}")
        told = f"could not be run: {error.strerror}"
    if printed_bytes > MAX_OUTPUT_BYTES:
        log.say("[It printed more than 16 MiB. This is the end of it:]")
        log.write(bytes(tail))
    log.say(f"[{told}]")
    return Ending(status, told, tail.decode(errors="replace"))

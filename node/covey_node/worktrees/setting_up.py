"""Runs the commands that prepare a new checkout, in its worker's sandbox."""

from collections.abc import Mapping

from covey.shortage import named_in
from covey_node.workers.reruns import Reruns
from covey_node.workers.surroundings import advice, confinement, environment
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.processes import process_tree

_WORDS_BYTES = 1500


async def by_the_worker(turn: ActiveTurn, reruns: Reruns) -> None:
    if not turn.settings.setup:
        return
    # At the top, since one setup serves all of a worker's tasks, and a monorepo installs its packages from there.
    env = environment(turn) | {"COVEY_FOLDER": turn.assignment.base.folder or "."}
    status, words = await run(turn, turn.settings.setup, env, reruns)
    if status:
        raise TurnFailed("setup_failed", f"the worker's setup exited with status {status}: {words}")


async def run(turn: ActiveTurn, command: str, env: Mapping[str, str], reruns: Reruns) -> tuple[int, str]:
    """Its exit status and, if it has failed, its last words."""
    argv, said = ["sh", "-c", f"exec 2>&1\n{command}"], b""
    async with process_tree(
        argv, cwd=turn.workspace, env=env, confinement=confinement(turn), limits=turn.limits
    ) as process:
        process.stdin.close()
        while data := await process.stdout.read(65536):
            said = (said + data)[-_WORDS_BYTES:]
        if not (status := await process.wait()):
            return 0, ""
        words = said.decode(errors="replace").strip()
        if not turn.limit_met:
            reruns.doubt(named_in(words))
        return status, words + advice(turn, words)

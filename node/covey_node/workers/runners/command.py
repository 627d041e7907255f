"""The `command` runner: the prompt is a program's standard input, and the report its standard output."""

import asyncio
import codecs
import contextlib
import json

from google.protobuf.json_format import MessageToDict

from covey.words import REVIEW
from covey_node.workers.outfit import Outfit, outfitted
from covey_node.workers.surroundings import advice
from covey_node.workers.turn import ActiveTurn, TurnFailed
from covey_node.workspaces.processes import process_tree

_READ_BYTES = 256 * 1024
_STDERR_BYTES = 1500


async def run(turn: ActiveTurn) -> None:
    async with outfitted(turn, {}) as outfit:
        await _run(turn, outfit)


async def _run(turn: ActiveTurn, outfit: Outfit) -> None:
    env = outfit.env
    if turn.briefing.text:
        env["COVEY_CONTEXT_FILE"] = _write_context(turn)
    stderr = bytearray()
    pumps: list[asyncio.Task[None]] = []
    try:
        async with process_tree(
            turn.settings.command, cwd=turn.cwd, env=env, confinement=outfit.walls, limits=turn.limits
        ) as process:
            turn.acted = True
            process.stdin.write(_standard_input(turn).encode())
            process.stdin.close()
            pumps += map(asyncio.create_task, (_report(process.stdout, turn), _keep_end(process.stderr, stderr)))
            status = await process.wait()
            await asyncio.wait(pumps)
    finally:
        # What a stopped process wrote last is part of its partial output.
        await asyncio.gather(*pumps)
    if status:
        said = stderr.decode(errors="replace").strip()
        told = f": {said}{advice(turn, said)}" if said else ""
        raise TurnFailed("exit_status", f"the command exited with status {status}{told}")


def _standard_input(turn: ActiveTurn) -> str:
    request = turn.request if turn.number == 1 else ""
    if not turn.row.plain and turn.row.task.kind == REVIEW:
        request = _as_comments(request)
    if not turn.briefing.text or turn.settings.context == "file":
        return request
    return _as_comments(turn.briefing.text) + request


def _as_comments(text: str) -> str:
    """For what other workers wrote some of. As comments it informs an agent, and does nothing in a shell."""
    return "".join(f"# {line}\n" for line in text.replace("\0", "").splitlines())


def _write_context(turn: ActiveTurn) -> str:
    handoffs = [
        MessageToDict(handoff, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
        for handoff in turn.handoffs
    ]
    file = turn.session_dir / "covey-context.json"
    # The worker can write this folder, and may have left a link under that name.
    with contextlib.suppress(FileNotFoundError):
        file.unlink()
    with file.open("x", encoding="utf-8") as out:
        json.dump({"text": turn.briefing.text, "request": turn.request, "handoffs": handoffs}, out)
    return str(file)


async def _report(stream: asyncio.StreamReader, turn: ActiveTurn) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    while data := await stream.read(_READ_BYTES):
        await turn.write(decoder.decode(data))
    await turn.write(decoder.decode(b"", final=True))


async def _keep_end(stream: asyncio.StreamReader, end: bytearray) -> None:
    while data := await stream.read(_READ_BYTES):
        end[:] = (end + data)[-_STDERR_BYTES:]

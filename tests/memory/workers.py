"""Workers for the tests of closing turns and free time."""

import asyncio

from covey import Client
from tests.functions import script
from tests.tools.agent import attempt


async def diarist(turn):
    """Runs a request as a script. With none it saves memory, tries to start work, and reports its tools."""
    if turn.request:
        return await script(turn)
    async with Client() as covey:
        await attempt(covey, "remember", text=f"learned in {turn.session_dir.name}")
        await attempt(covey, "revise_notes", text="revised at closing")
        (refusal,) = await asyncio.gather(covey.send(turn.row.task.worker, "return 'again'"), return_exceptions=True)
    return f"{type(refusal).__name__} {' '.join(tool.name for tool in turn.tools())}\nRESULT: failed"

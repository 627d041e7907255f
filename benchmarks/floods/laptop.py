"""A laptop that closes while its base is on the way to a worker that another user needs."""

import asyncio
import os
import random
import signal
import subprocess
from pathlib import Path

from benchmarks.floods.scene import Flood, Scene
from benchmarks.load import require
from benchmarks.nodes import join, python_workers
from covey import State

_BASE_BYTES = 40 * 2**20
_CLOSED_MS = 3000


async def _close_the_lid(scene: Scene) -> None:
    repository = _repository(scene.servers.folder / "project", scene.scaled(_BASE_BYTES))
    laptop = scene.other_node("laptop", {})
    async with laptop.client() as client:
        await join([scene.client, client])
        async with scene.measured("single"):
            task = await client.send("single@a", "work", worktree=True, repository=repository)
            ending = asyncio.create_task(client.wait(task.task_id))
            while not (ending.done() or any(file.is_file() for file in scene.node.home.path.glob("transfers/**/*"))):
                await asyncio.sleep(0.002)
            require(scene.scale < 1 or not ending.done(), "the base arrived before the laptop could be closed")
            os.kill(laptop.server.pid, signal.SIGSTOP)
            await asyncio.sleep(scene.scaled(_CLOSED_MS) / 1000)
        os.kill(laptop.server.pid, signal.SIGCONT)
        task = await ending
    require(task.state == State.COMPLETED and task.report == "work", f"the laptop's task is {task.state}")


def _repository(folder: Path, size_bytes: int) -> Path:
    folder.mkdir()
    (folder / "data").write_bytes(random.Random(1).randbytes(size_bytes))
    identity = ("-c", "user.name=Covey", "-c", "user.email=covey@localhost", "-c", "core.compression=0")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Start")):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


_SINGLE = {"single": {**python_workers("echo")["echo"], "concurrency": 1}}
FLOODS = (Flood("laptop", "A laptop closes while its base is on the way", _close_the_lid, _SINGLE),)

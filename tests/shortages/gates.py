"""Holds a turn at a known point."""

import asyncio
import os


class Gate:
    def __init__(self, folder):
        self._pipe = folder / "gate"
        os.mkfifo(self._pipe)
        self.script = f"read _ < {self._pipe}"

    async def reached(self):
        self._end = await asyncio.to_thread(self._pipe.open, "w")

    def open(self):
        with self._end:
            self._end.write("\n")

"""One sandbox for a row of short commands, each of which would take less time than making its own."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from covey_node.workspaces.processes import Process

Start = Callable[[Sequence[str]], contextlib.AbstractAsyncContextManager[Process]]

# All else goes to `printf` as a number, so no byte of a command's input can be taken for syntax.
_NOT_PLAIN = re.compile(rb"[^\w./ ]")
_EXIT_S = 1
_STATUS = re.compile(rb"(\d{1,3})\n")
_FIRST_SIGNAL_STATUS = 128


class _Input:
    """It goes to the shell with its command, when it is closed."""

    def __init__(self) -> None:
        self.data, self.closed = bytearray(), asyncio.Event()

    def write(self, data: bytes, /) -> None:
        self.data += data

    def close(self) -> None:
        self.closed.set()

    async def drain(self) -> None:
        pass


class Command:
    def __init__(self, shell: Process, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.stdin, self.stdout, self.stderr = _Input(), asyncio.StreamReader(), asyncio.StreamReader()
        # Whether nothing of it is left in the shell or its pipes.
        self.is_cleared = False
        words = [*(f"{name}={shlex.quote(value)}" for name, value in env.items()), shlex.join(argv)]
        self.running = asyncio.create_task(self._run(shell, os.fsencode(" ".join(words))))

    async def wait(self) -> int:
        return await self.running

    async def _run(self, shell: Process, line: bytes) -> int:
        await self.stdin.closed.wait()
        given = _NOT_PLAIN.sub(lambda found: b"\\%03o" % found[0][0], self.stdin.data)
        line = b"printf '%s' | %s" % (given, line) if given else line + b" </dev/null"
        mark = secrets.token_hex(16).encode()
        shell.stdin.write(b"%s; echo %s$?; printf %s >&2\n" % (line, mark, mark))
        if not all(
            await asyncio.gather(_copy(shell.stdout, self.stdout, mark), _copy(shell.stderr, self.stderr, mark))
        ):
            return await shell.wait() or 1
        if not (said := _STATUS.fullmatch(await shell.stdout.readline())):
            return 1
        self.is_cleared = int(said[1]) < _FIRST_SIGNAL_STATUS
        return int(said[1])


class Shell:
    """It starts with its first command, and again after one that was cut off. What they leave running ends with it."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._held, self._in_use = contextlib.AsyncExitStack(), asyncio.Lock()

    @contextlib.asynccontextmanager
    async def run(self, start: Start, argv: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Command]:
        """`env` is added to that of the shell."""
        if any("\0" in word for word in (*argv, *env.values())):
            raise ValueError("A command cannot hold a NUL character")
        async with self._in_use:
            self._process = self._process or await self._held.enter_async_context(start(["sh"]))
            command = Command(self._process, argv, env)
            try:
                yield command
            finally:
                if not command.is_cleared:
                    command.running.cancel()
                    self._process = None
                    await self._held.aclose()

    async def close(self) -> None:
        async with self._in_use, self._held:
            process, self._process = self._process, None
            if process:
                process.stdin.close()
                # Quicker than looking for its processes, which is left for a shell that has been stopped.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), _EXIT_S)


async def _copy(source: asyncio.StreamReader, to: asyncio.StreamReader, mark: bytes) -> bool:
    """Up to the mark. Returns whether that came."""
    try:
        while True:
            try:
                to.feed_data((await source.readuntil(mark)).removesuffix(mark))
                return True
            except asyncio.LimitOverrunError as error:
                to.feed_data(await source.readexactly(error.consumed))
    except asyncio.IncompleteReadError as error:
        to.feed_data(error.partial)
        return False
    finally:
        to.feed_eof()

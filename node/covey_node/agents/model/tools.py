"""The tools that work in a turn's workspace. Each call is a process in the worker's sandbox."""

import asyncio
import codecs
import contextlib
import json
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from covey_node.agents.model.keys import Keys
from covey_node.workers.surroundings import advice, base_environment, confinement, environment, hidden_paths
from covey_node.workers.turn import ActiveTurn, Tool
from covey_node.workspaces.processes import process_tree

A = TypeVar("A", bound=BaseModel)

MAX_RESULT_CHARS = 30_000
FILE_TIMEOUT_S = 60
# It is imported from its own folder, which spares it all that the packages above it import.
_START_FILES = ("-c", "import sys; sys.path += sys.argv[1:]; import files; files.main()")
_FOLDERS = (str(Path(__file__).parent), str(Path(__file__).parents[3]))
_FILES_PROGRAM = (sys.executable, "-I", "-S", "-X", "utf8", *_START_FILES, *_FOLDERS)
_READ_BYTES = 64 * 1024


class ReadFile(BaseModel):
    """Read a text file of the workspace, a page at a time, or list a folder."""

    path: str
    first_line: int = Field(default=1, ge=1)
    lines: int = Field(default=2000, ge=1)


class WriteFile(BaseModel):
    """Create or replace a file of the workspace. Missing folders are made."""

    path: str
    content: str


class EditFile(BaseModel):
    """Replace exact text in a file of the workspace. It must occur once, unless replace_all is set."""

    path: str
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False


class SearchFiles(BaseModel):
    """Find lines by a regular expression in the files under a path. With no pattern, list the files."""

    pattern: str = ""
    path: str = "."
    glob: str = Field(default="*", description="Only files with such a name, such as *.py")


class RunCommand(BaseModel):
    """Run a shell command in the workspace, and get its exit status and output. Nothing that it starts outlives it."""

    command: str
    timeout_s: float = Field(default=600, gt=0, le=86_400)


class _Ends:
    """Keeps the start and the end of any amount of text."""

    def __init__(self) -> None:
        self._start = self._end = ""
        self._chars = 0

    def add(self, text: str) -> None:
        self._chars += len(text)
        room = MAX_RESULT_CHARS // 2 - len(self._start)
        self._start += text[:room]
        self._end = (self._end + text[room:])[-MAX_RESULT_CHARS // 2 :]

    def __str__(self) -> str:
        left_out = self._chars - len(self._start) - len(self._end)
        return self._start + (f"\n[{left_out:,} characters left out]\n" if left_out else "") + self._end


class WorkspaceTools:
    def __init__(self, turn: ActiveTurn, keys: Keys) -> None:
        self._turn, self._keys = turn, keys

    def all(self) -> list[Tool]:
        return [
            _tool(self._turn, "read_file", ReadFile, self._on_files),
            _tool(self._turn, "write_file", WriteFile, self._on_files),
            _tool(self._turn, "edit_file", EditFile, self._on_files),
            _tool(self._turn, "search_files", SearchFiles, self._on_files),
            _tool(self._turn, "run_command", RunCommand, self._run_command),
        ]

    async def _on_files(self, arguments: BaseModel) -> str:
        order = {
            "action": type(arguments).__name__,
            "arguments": arguments.model_dump(),
            "root": os.path.realpath(self._turn.workspace),
            "start": os.path.realpath(self._turn.cwd),
            "hidden": [os.path.realpath(path) for path in hidden_paths(self._turn)],
        }
        env = base_environment() | {"COVEY_SESSION_DIR": str(self._turn.session_dir)}
        status, output = await self._run(_FILES_PROGRAM, env, json.dumps(order).encode(), FILE_TIMEOUT_S)
        if status is None:
            return f"error: stopped after {FILE_TIMEOUT_S} s. Try a narrower path or a simpler pattern."
        return f"error: {output}" if status else output

    async def _run_command(self, arguments: RunCommand) -> str:
        if stand_in := self._turn.stand_ins.get(arguments.command.strip()):
            return await stand_in()
        # Not even `pass_env` or `env` hands a model's key to a command of the model's.
        scrubber, variables = self._keys.scrubber(), self._keys.variables()
        env = {
            name: value
            for name, value in environment(self._turn).items()
            if name not in variables and scrubber.clean(value) == value
        }
        status, output = await self._run(("sh", "-c", arguments.command), env, b"", arguments.timeout_s)
        ending = f"stopped at its limit of {arguments.timeout_s:g} s" if status is None else f"exit status {status}"
        return f"{ending}\n{output}{advice(self._turn, output) if status else ''}"

    async def _run(
        self, argv: Sequence[str], env: Mapping[str, str], given: bytes, timeout_s: float
    ) -> tuple[int | None, str]:
        """The exit status, which is None after a time-out, and the output."""
        turn, output, status = self._turn, _Ends(), None
        limits = turn.host.catalog.limits(turn.row.task.worker, turn.settings)
        pumps: list[asyncio.Task[None]] = []
        try:
            async with process_tree(
                argv, cwd=turn.cwd, env=env, confinement=confinement(turn), limits=limits
            ) as process:
                process.stdin.write(given)
                process.stdin.close()
                pumps += [asyncio.create_task(self._pump(pipe, output)) for pipe in (process.stdout, process.stderr)]
                with contextlib.suppress(TimeoutError):
                    status = await asyncio.wait_for(process.wait(), timeout_s)
        finally:
            await asyncio.gather(*pumps)
        return status, limits.explain(str(output)) if status else str(output)

    async def _pump(self, stream: asyncio.StreamReader, output: _Ends) -> None:
        # Cleaned before it is shortened, which could cut a key in two.
        scrubber, decoder = self._keys.scrubber(), codecs.getincrementaldecoder("utf-8")(errors="replace")
        while data := await stream.read(_READ_BYTES):
            output.add(scrubber.feed(decoder.decode(data)))
        output.add(scrubber.flush() + decoder.decode(b"", final=True))


def _tool(turn: ActiveTurn, name: str, shape: type[A], act: Callable[[A], Awaitable[str]]) -> Tool:
    async def run(given: Mapping[str, Any]) -> str:
        try:
            # Models often send null for what they mean to leave out.
            arguments = shape.model_validate({key: value for key, value in given.items() if value is not None})
            # What a process meets comes back as its output, so a shortage that is raised has kept it from starting.
            return await turn.outlasted(lambda: act(arguments))
        except ValidationError as error:
            return "error: " + "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        except (OSError, ValueError) as error:
            return f"error: the tool could not be started: {error}"

    schema = shape.model_json_schema()
    for part in (schema, *schema["properties"].values()):
        del part["title"]
    return Tool(name, schema.pop("description"), schema, run)

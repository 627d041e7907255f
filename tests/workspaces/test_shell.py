import asyncio
import os
import random
from functools import partial

import pytest

from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.shell import Shell


@pytest.fixture
async def run(tmp_path):
    shell = Shell()
    start = partial(process_tree, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, confinement=None)

    async def run(*argv, given=b"", **env):
        async with shell.run(start, argv, env) as command:
            command.stdin.write(given)
            command.stdin.close()
            return await command.stdout.read(), await command.stderr.read(), await command.wait()

    yield run
    await shell.close()


async def shell_id(run):
    return (await run("sh", "-c", "echo $PPID"))[0]


async def test_input_arguments_and_variables_stay_text_and_each_command_gets_its_own_output(run):
    first = await shell_id(run)
    given = b"-n %s \\c '\n$(exit)" + random.Random(0).randbytes(300_000)
    word = os.fsdecode(bytes(range(1, 256))) + "$(exit) `exit`\n"
    assert await run("cat", given=given) == (given, b"", 0)
    assert await run("cat") == (b"", b"", 0)
    printed = await run("sh", "-c", 'printf %s "$1"; printf %s "$WORD" >&2; exit 3', "", word, WORD=word)
    assert printed == (os.fsencode(word), os.fsencode(word), 3)
    assert await run("sh", "-c", 'printf %s "$WORD"', given=given) == (b"", b"", 0)
    assert await shell_id(run) == first


async def test_a_shell_that_dies_fails_its_command_and_the_next_gets_another(run):
    first = await shell_id(run)
    printed, _, status = await run("sh", "-c", "echo half; kill -9 $PPID")
    assert (printed, status) == (b"half\n", 137)
    assert await shell_id(run) not in (first, b"")


async def test_a_command_that_is_cut_off_is_ended_and_leaves_nothing_for_the_next(run, tmp_path):
    os.mkfifo(fifo := tmp_path / "begun")
    running = asyncio.create_task(run("sh", "-c", "echo early; echo $$ >begun; exec sleep 600"))
    pid = int(await asyncio.to_thread(fifo.read_text))
    running.cancel()
    await asyncio.wait([running])
    assert not os.path.exists(f"/proc/{pid}")
    assert await run("echo", "next") == (b"next\n", b"", 0)

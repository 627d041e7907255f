"""What turns print is read a block at a time. These tests count blocks and characters, never time."""

import asyncio

import pytest

from covey import terminal
from covey_node import pacing
from covey_node.clock import Clock
from covey_node.tasks import digest
from tests.app.in_process import serving
from tests.cluster import Node, python_worker


@pytest.mark.parametrize("line", ["```\n", "RESULT: ok\n"])
async def test_the_loop_gets_on_with_other_work_after_each_block_of_all_turns(tmp_path, monkeypatch, line):
    scanned, most, scan = 0, 0, digest.ReportReader._scan

    def counted(reader, text):
        nonlocal scanned
        scanned += len(text) > 1000
        scan(reader, text)

    async def watch():
        nonlocal scanned, most
        while True:
            most, scanned = max(most, scanned), 0
            await asyncio.sleep(0)

    monkeypatch.setattr(digest.ReportReader, "_scan", counted)
    # However fast the machine is, a block earns a rest.
    monkeypatch.setattr(pacing, "_REST_S", 0)
    count = 5 * digest.BLOCK_CHARS // len(line) // 2 * 2
    prompt = f"return {line!r} * {count} + 'RESULT: blocked'"
    async with serving(Node(tmp_path / "a", "a", workers={"w": python_worker("script")}), Clock()) as (_, client):
        watching = asyncio.create_task(watch())
        tasks = await asyncio.gather(*(client.run("w", prompt) for _ in range(4)))
        watching.cancel()
    assert [(task.outcome, task.report_chars) for task in tasks] == [("blocked", count * len(line) + 15)] * 4
    assert most == 1


async def test_users_take_turns_however_many_computations_each_has():
    order = []

    async def compute(user):
        async with pacing.one_slice(user):
            order.append(user)

    async with pacing.one_slice("first"):
        jobs = [asyncio.create_task(compute(user)) for user in ["many"] * 50 + ["one"]]
        await asyncio.sleep(0)
    await asyncio.gather(*jobs)
    assert order.index("one") == 1


@pytest.mark.parametrize(
    ("line", "drawn"),
    [
        ("a\r\x1b[2Kb", ["a", "\x1b[2Kb"]),
        ("a\rb", ["a", "b"]),
        ("a\r\x1b[Gb\x1b[1G", ["a", "b\r"]),
        ("", [""]),
        ("a" + "\r" * 500_000, ["a\r"]),
    ],
    ids=["another sequence after a return", "twice", "by escapes", "empty", "returns without end"],
)
def test_returns_at_the_end_of_a_line_do_not_pile_up(line, drawn):
    assert terminal.drawings(line) == drawn

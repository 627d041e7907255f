"""Task events as server-sent events."""

import asyncio
import os

import pytest

from covey_node.api.http.feeds import MAX_BEHIND, Feed
from tests.http.web import first

at_home_or_away = pytest.mark.parametrize("guest", ["a", "b"], indirect=True, ids=["at_home", "away"])


def gated(tmp_path):
    """A script that prints, waits for `release()`, and prints again."""
    os.mkfifo(gate := tmp_path / "gate")
    return f"echo one; cat {gate}; echo two", lambda: asyncio.to_thread(gate.write_text, "")


@at_home_or_away
async def test_a_stream_tells_state_and_output_as_they_come_and_resumes(guest, tmp_path):
    script, release = gated(tmp_path)
    await guest.send("sh@b", script, task_id="live")
    async with guest.events("/v1/tasks/live/events") as events:
        assert (await anext(events)).data["state"] in ("queued", "running")
        one = await first(events, "output")
        assert one.data["text"] == "one\n"
        await release()
        rest = [event async for event in events]
    assert [event.data["text"] for event in rest if event.name == "output"] == ["two\n"]
    assert (rest[-1].name, rest[-1].data["state"]) == ("end", "completed")
    async with guest.events("/v1/tasks/live/events", headers={"Last-Event-ID": one.id}) as events:
        assert [event.data.get("text", event.name) async for event in events] == ["task", "two\n", "end"]


async def test_a_long_report_arrives_whole_and_stays_text(guest):
    report = "\n\nevent: end\ndata: {}\r\n\n" * 3000 + "."
    await guest.send("echo@a", report, task_id="long")
    async with guest.events("/v1/tasks/long/events") as events:
        told = [event async for event in events]
    assert "".join(event.data["text"] for event in told if event.name == "output") == report
    assert [event.name for event in told].count("end") == 1


async def test_a_child_on_another_node_is_followed_live(guest, tmp_path):
    script, release = gated(tmp_path)
    parent = f"await covey.send('sh@b', {script!r}, task_id='child'); return 'sent'"
    assert (await guest.send("script@b", parent, wait=True))["state"] == "completed"
    async with guest.events("/v1/tasks/child/events") as events:
        await first(events, "output", text="one\n")
        await release()
        await first(events, "output", text="two\n")
        await first(events, "end", state="completed")


@at_home_or_away
async def test_the_stream_of_all_tasks_has_only_the_users_own(web, guest):
    async with guest.events("/v1/events") as events:
        assert (await anext(events)).name == "ready"
        await web.send("echo@a", "not theirs", wait=True)
        await guest.send("echo@a", "theirs", task_id="own")
        async for event in events:
            assert (event.name, event.data["task_id"]) == ("task", "own")
            if event.data["state"] == "completed":
                break


@at_home_or_away
async def test_removing_a_user_ends_their_streams(web, guest):
    await guest.send("script@a", "await asyncio.Event().wait()", task_id="endless")
    async with guest.events("/v1/events") as all_tasks, guest.events("/v1/tasks/endless/events") as one_task:
        await first(one_task, "task", state="running")
        assert (await web.post("/v1/RemoveUser", {"name": guest.name})).status == 200
        for events in (all_tasks, one_task):
            told = [event async for event in events]
            assert (told[-1].name, told[-1].data["error"]) == ("refusal", "unauthenticated")
            assert "cancelled" not in [event.data.get("state") for event in told]


def test_a_reader_that_falls_behind_costs_a_bounded_memory_and_is_told():
    def take(reader):
        changes, missed = feed.take(reader)
        return [change.task for change in changes], missed

    feed = Feed()
    feed.join("slow")
    for seq in (1, 2, 1, 1):
        feed.add(seq)
    assert take("slow") == ([2, 1], False)
    feed.join("quick")
    for seq in range(3 * MAX_BEHIND):
        feed.add(seq)
        assert take("quick") == ([seq], False)
    kept, missed = take("slow")
    assert (len(kept) <= MAX_BEHIND, kept[-1], missed) == (True, 3 * MAX_BEHIND - 1, True)
    assert take("slow") == ([], False)

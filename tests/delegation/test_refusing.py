"""No message is acknowledged and then forgotten."""

import errno
import itertools

import pytest

from covey.errors import WrongState
from covey.limits import PAGE_CHARS
from covey.v1.mesh_pb2 import Envelope, RelayedNotification
from covey_node.clock import Clock
from covey_node.delegation import receiving
from tests.app.in_process import serving
from tests.app.test_setting_aside import GARBAGE, HANG, WORKERS, ending, named, poison, sql
from tests.checks.parts import acceptance, coder
from tests.cluster import Node, until, until_linked, until_task
from tests.worktrees.repos import Repo


@pytest.fixture
async def pair(tmp_path):
    """An origin and an executor, each with its `core` and its `owner`."""
    a = Node(tmp_path / "a", "a", workers=WORKERS, task_acceptance=acceptance({"name": "unit", "command": ["true"]}))
    b = Node(tmp_path / "b", "b", workers=WORKERS | {"coder": coder()}, mesh={"vouch": {"a": ["owner@a"]}})
    async with serving(a, Clock()) as (a.core, a.owner), serving(b, Clock()) as (b.core, b.owner):
        await b.owner.join((await a.owner.invite()).invite)
        await until_linked(a.owner, "b")
        yield a, b


def break_handler(node, body, errors):
    """It applies the message, and then raises each of the errors in turn. Returns what mends it."""
    handlers, errors = node.core.receiver.handlers, iter(errors)
    handle = handlers[body]

    def broken(tx, peer, envelope):
        handle(tx, peer, envelope)
        if error := next(errors, None):
            raise error

    handlers[body] = broken
    return lambda: handlers.update({body: handle})


def for_ever():
    return (ValueError("poison") for _ in itertools.count())


async def kept(node):
    """The messages that it has kept whole."""
    await until(node.owner, lambda: named(node.owner))
    return [
        Envelope.FromString(content) for (content,) in sql(node, "SELECT content FROM set_aside WHERE content != x''")
    ]


async def settle(a, b):
    """All that either node has said so far has been applied, and answered, when this has run."""
    assert (await a.owner.run("one@b", "return 'Behind it.'")).report == "Behind it."
    await b.owner.run("one@a", "return 'Back.'")
    assert not any(a.core.lifecycle.open_counts.values()) and not any(b.core.lifecycle.open_counts.values())


@pytest.mark.parametrize(
    ("body", "prompt"),
    [
        ("update", HANG),
        ("piece", f"return 'x' * {2 * PAGE_CHARS}"),
        ("rejection", "pass"),
        ("verdict", "touch new"),
        ("cancel", HANG),
        ("assignment", "pass"),
    ],
    ids=lambda value: value if value.isalpha() and value != "pass" else "",
)
async def test_a_message_that_can_never_be_applied_is_kept_and_its_task_ends_on_both_nodes(
    pair, tmp_path, body, prompt
):
    a, b = pair
    sender, receiver = (b, a) if body in ("update", "piece", "rejection") else (a, b)
    mend = break_handler(receiver, body, for_ever())
    if body == "rejection":
        break_handler(b, "assignment", [WrongState("no")])
    where = {"worker": "coder@b", **Repo(tmp_path / "repo").worktree} if body == "verdict" else {"worker": "one@b"}
    await a.owner.send(prompt=prompt, task_id="bad", **where)
    if body == "cancel":
        await until_task(a.owner, "bad", "running")
        await a.owner.cancel("bad")
    assert await ending(a.owner, "bad") == (
        ("failed", "internal") if body == "assignment" else ("interrupted", "set_aside")
    )
    mend()
    await settle(a, b)
    assert {envelope.WhichOneof("body") for envelope in await kept(receiver)} == {body}
    told = [entry.reason for entry in (await sender.owner.status()).set_aside]
    assert body == "assignment" or any(f"{receiver.name} refused the {body} of the task bad" in each for each in told)


async def test_a_message_that_is_not_understood_or_not_taken_is_kept_and_its_sender_told(pair):
    a, b = pair
    unknown, stranger = b"\xfa\x07\x03new", Envelope(notification=RelayedNotification(acting_user="nobody"))
    for stored in (unknown, stranger.SerializeToString()):
        peer = b.core.mesh.directory.holders.peer("a")
        sql(b, "INSERT INTO outbox (peer, kind, created_at, envelope) VALUES (?, 'new', 0, ?)", peer, stored)
    await settle(a, b)
    first, second = await kept(a)
    assert first.SerializeToString().endswith(unknown) and second.notification == stranger.notification
    assert [entry.reason.split(":")[0] for entry in (await b.owner.status()).set_aside] == [
        "a refused the notification",
        "a refused a message of an unknown kind",
    ]


async def test_a_shortage_withholds_the_acknowledgement(pair, monkeypatch):
    a, b = pair
    monkeypatch.setattr(receiving, "_RETRY_AFTER_S", 0)
    break_handler(a, "piece", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
    task = await a.owner.run("one@b", f"return 'x' * {2 * PAGE_CHARS}")
    assert (task.state, await a.owner.output(task.task_id)) == ("completed", "x" * 2 * PAGE_CHARS)
    assert await named(a.owner) == await named(b.owner) == set()


async def test_a_result_is_applied_although_a_dependent_of_its_task_fails(pair):
    a, _ = pair
    await a.owner.send("one@b", HANG, task_id="gate")
    await a.owner.send("one@b", "return 'The result.'", task_id="head")
    await a.owner.send("many@a", "pass", task_id="bad", after=["head"])
    poison(a.core.lifecycle.released)
    await a.owner.cancel("gate")
    assert (await a.owner.wait("head", timeout_s=30)).report == "The result."
    assert (await ending(a.owner, "bad"), await named(a.owner)) == (("interrupted", "set_aside"), {("task", "bad")})


@pytest.mark.parametrize("body", ["assignment", "piece", "update"])
async def test_a_message_that_cannot_be_read_in_its_outbox_blocks_nothing(pair, body):
    a, b = pair
    sender = a if body == "assignment" else b
    damage = f"""CREATE TRIGGER once AFTER INSERT ON outbox
        WHEN new.kind = '{body}' AND NOT EXISTS (SELECT 1 FROM set_aside)
        BEGIN UPDATE outbox SET envelope = x'{GARBAGE.hex()}' WHERE seq = new.seq; END"""
    await sender.core.store.write(lambda tx: tx.run(damage))
    await a.owner.send("one@b", f"return 'x' * {2 * PAGE_CHARS}", task_id="bad")
    if body == "assignment":
        assert await ending(a.owner, "bad") == ("interrupted", "set_aside")
        await a.owner.retry("bad")
    assert (await ending(a.owner, "bad"), await a.owner.output("bad")) == (("completed", ""), "x" * 2 * PAGE_CHARS)
    await settle(a, b)
    assert (GARBAGE,) in sql(sender, "SELECT content FROM set_aside")


async def test_an_update_that_cannot_be_made_fails_no_commit_of_the_executor(pair):
    a, b = pair
    send_update = b.core.executor.send_update

    def broken(tx, row, **options):
        if row.task.task_id == "bad" and not row.ended:
            raise ValueError("poison")
        send_update(tx, row, **options)

    b.core.executor.send_update = broken
    await a.owner.send("one@b", HANG, task_id="bad")
    assert await ending(a.owner, "bad") == ("interrupted", "set_aside")
    await settle(a, b)

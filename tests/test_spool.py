"""Uploads that are taken up again, and what is left of those that are not."""

import asyncio
import os
import resource

import psutil
import pytest

from covey.errors import GitFailed, InvalidArgument, LimitExceeded, StorageFailed, Unavailable
from covey.limits import MIB
from covey.uploads import PIECE_BYTES
from covey_node import spool
from tests.clock import DAY, HOUR, FakeClock
from tests.cluster import SH, Node
from tests.orders.kit import archive, order
from tests.worktrees.repos import Repo


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def files(tmp_path, clock):
    return spool.Spool(tmp_path, clock, keep_s=HOUR, max_uploads=2)


def age(file, by_s):
    os.utime(file, (then := file.stat().st_mtime - by_s, then))


async def test_only_what_is_new_and_leaves_no_gap_is_taken(files):
    upload, content = files.upload("ann", "k"), b"0123456789"
    spans = (0, 4), (0, 4), (6, 8), (2, 7), (0, 0)
    assert [await upload.add(start, content[start:end], 10) for start, end in spans] == [4, 4, 4, 7, 7]
    assert not upload.whole.exists() and await files.upload("bob", "k").add(0, b"", 10) == 0
    with pytest.raises(InvalidArgument, match="within total_bytes"):
        await upload.add(7, b"789x", 10)
    assert await upload.add(7, b"789", 10) == await upload.add(0, b"late", 10) == 10
    assert upload.whole.read_bytes() == content


async def test_an_upload_that_cannot_fit_takes_no_room(files, tmp_path):
    with pytest.raises(StorageFailed, match="there is no room for"):
        await files.upload("k").add(0, b"data", 2**60)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("error", "stays"), [(StorageFailed, True), (Unavailable, True), (GitFailed, False)])
async def test_a_whole_upload_outlasts_only_a_refusal_that_may_pass(files, error, stays):
    await (upload := files.upload("k")).add(0, b"x", 1)
    with pytest.raises(error), upload.used_up():
        raise error("no")
    assert upload.whole.exists() == stays


async def test_an_abandoned_upload_gives_up_its_place_unasked(files, clock, tmp_path):
    await files.upload("left").add(0, b"x", 2)
    age(next(tmp_path.iterdir()), HOUR)
    await files.upload("going").add(0, b"x", 2)
    with pytest.raises(LimitExceeded, match="2 uploads"):
        await files.upload("third").add(0, b"x", 2)
    before = asyncio.all_tasks()
    clock.advance(HOUR)
    await asyncio.gather(*asyncio.all_tasks() - before)
    assert [await files.upload(key).add(0, b"", 2) for key in ("third", "going")] == [0, 1]


def test_a_bundle_that_is_dropped_while_it_is_sent_ends_early(tmp_path):
    (file := tmp_path / "bundle").write_bytes(bytes(PIECE_BYTES + 1))
    chunks = spool.chunks(file, 0, "name")
    assert len(next(chunks).data) == PIECE_BYTES
    file.unlink()
    assert not list(chunks)


async def test_a_write_that_fails_half_way_is_refused_and_taken_up_again(cluster, tmp_path):
    """Of materials and of a base alike, in a home that has what the released Covey leaves of each."""
    content, room_bytes = os.urandom(3 * MIB), 2 * MIB + 12_345
    (workspace := tmp_path / "workspace").mkdir()
    cluster.nodes.append(node := Node(tmp_path / "home", "a", workers={"sh": SH | {"workspace": str(workspace)}}))
    folders = node.home / "orders/uploads", node.home / "transfers"
    for folder, suffixes in zip(folders, ((".part", ".zip"), ("", ".new")), strict=True):
        folder.mkdir(parents=True)
        for suffix in suffixes:
            (left := folder / f"{'0' * 64}{suffix}").touch()
            age(left, DAY)
    node.start()
    materials, repo = archive(tmp_path / "m.zip", {"blob": content}), Repo(tmp_path / "repo", {"blob": content})
    process = psutil.Process(node.process.pid)
    usual = process.rlimit(resource.RLIMIT_FSIZE)

    async with node.client() as covey:
        sends = (
            lambda: covey.orders.add(order(), "sh", materials=materials),
            lambda: covey.run("sh", "wc -c < blob", **repo.worktree),
        )
        process.rlimit(resource.RLIMIT_FSIZE, (room_bytes, usual[1]))
        for send, folder in zip(sends, folders, strict=True):
            with pytest.raises(StorageFailed, match="cannot be stored"):
                await send()
            assert [file.stat().st_size for file in folder.iterdir()] == [room_bytes]
        process.rlimit(resource.RLIMIT_FSIZE, usual)
        _, task = [await send() for send in sends]

    assert (workspace / "materials/blob").read_bytes() == content and task.summary == str(len(content))
    assert not any(map(os.listdir, folders))

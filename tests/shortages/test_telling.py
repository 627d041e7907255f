"""A shortage is told from a fault, and a step that met one is repeated."""

import asyncio
import errno
import os
import sqlite3
import subprocess

import pytest

from covey.errors import CoveyError, GitFailed, Unavailable, WrongState
from covey.git import Repository, launch_plainly
from covey.shortage import Resource, Shortage, blamed_in, lack_of_room, shortage_in
from covey_node.shortages import MAX_HEARSAY_S, Shortages
from tests.clock import FakeClock


def os_error(number):
    return OSError(number, os.strerror(number))


def full_database():
    with pytest.raises(sqlite3.Error) as full:
        sqlite3.connect(":memory:").executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
    return full.value


def turned_into_a_refusal(error):
    refusal = GitFailed("git cannot be run")
    refusal.__context__ = error
    return refusal


@pytest.mark.parametrize(
    ("error", "resource"),
    [
        (os_error(errno.ENOSPC), Resource.DISK),
        (os_error(errno.EDQUOT), Resource.DISK),
        (full_database(), Resource.DISK),
        (os_error(errno.ENFILE), Resource.DESCRIPTORS),
        (turned_into_a_refusal(os_error(errno.EMFILE)), Resource.DESCRIPTORS),
        (MemoryError(), Resource.MEMORY),
        (ExceptionGroup("", [ValueError(), os_error(errno.ENOMEM)]), Resource.MEMORY),
        (os_error(errno.EAGAIN), Resource.PROCESSES),
        (RuntimeError("can't start new thread"), Resource.PROCESSES),
        (os_error(errno.EACCES), None),
        (ValueError("No space left on device"), None),
        (CoveyError.from_refusal(Shortage(Resource.DISK).to_refusal()), None),
    ],
)
def test_an_error_shows_what_this_machine_lacks(error, resource):
    assert getattr(shortage_in(error), "resource", None) == resource


def test_a_peer_of_any_version_takes_a_shortage_for_a_passing_condition():
    assert type(CoveyError.from_refusal(Shortage(Resource.DISK).to_refusal())) is Unavailable


@pytest.mark.parametrize(
    ("said", "resource"),
    [
        ("fatal: write error: No space left on device\nfatal: index-pack failed", Resource.DISK),
        ("fatal: sha1 file '.git/index.lock' write error. Out of diskspace", Resource.DISK),
        ("fatal: Unable to write new index file", Resource.DISK),
        ("fatal: Out of memory, malloc failed (tried to allocate 9 bytes)", Resource.MEMORY),
        ("bwrap: Creating new namespace failed: Resource temporarily unavailable", Resource.PROCESSES),
        ("error: invalid path 'a: No space left on device'", None),
        ("fatal: bad object HEAD", None),
    ],
)
def test_a_programs_complaint_counts_only_by_its_cause(said, resource):
    assert blamed_in(said) == resource


@pytest.mark.parametrize(
    "script",
    [
        "echo \"warning: could not open directory 'src/': Too many open files in system\" >&2; seq 999 >&2",
        "echo 'fatal: unable to create thread: Resource temporarily unavailable' >&2; exit 128",
        "kill -9 $$",
    ],
)
async def test_a_git_that_lacked_something_gives_no_answer_whatever_its_status(tmp_path, script):
    with pytest.raises(Shortage):
        await Repository(tmp_path, lambda _, env: launch_plainly(["sh", "-c", script], env)).ask("status")


async def test_a_git_that_says_no_is_still_believed(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert await Repository(tmp_path).commit_of("nothing") is None


async def test_a_step_is_repeated_and_its_task_is_told_why_it_waits(tmp_path):
    errors, said = [os_error(errno.EMFILE), os_error(errno.ENOSPC)], []

    async def step():
        if errors:
            raise errors.pop()
        return "done"

    shortages = Shortages(tmp_path, FakeClock())
    assert await shortages.outlasted(step, said.append) == "done"
    assert [reason.rpartition("short of ")[2] for reason in said] == ["disk space", "file descriptors", ""]
    assert not shortages.lacking


async def test_a_fault_is_not_repeated_even_while_a_shortage_is_being_handled(tmp_path):
    async def step():
        raise os_error(errno.EACCES)

    try:
        raise os_error(errno.ENOSPC)
    except OSError:
        with pytest.raises(PermissionError):
            await asyncio.wait_for(Shortages(tmp_path, FakeClock()).outlasted(step), 30)


async def test_words_that_nothing_bears_out_are_not_believed_for_ever(tmp_path):
    clock = FakeClock()

    async def step():
        clock.advance(MAX_HEARSAY_S / 2)
        raise Shortage(Resource.DISK, "so says a file's name", certain=False)

    with pytest.raises(WrongState, match="so says") as fault:
        await Shortages(tmp_path, clock).outlasted(step)
    assert not shortage_in(fault.value)


@pytest.mark.parametrize("free", [-1, 0], ids=["as CephFS does", "as a FUSE driver may"])
def test_a_disk_that_counts_its_files_and_no_free_inodes_is_not_short_of_them(tmp_path, monkeypatch, free):
    facts = list(os.statvfs(tmp_path))
    facts[5:8] = 1000, free, free
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result(facts))
    assert lack_of_room(tmp_path) is None

"""Walking, copying and removing, whatever a tree holds and however it changes meanwhile."""

import ast
import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from covey_node.tasks.repositories import checkout_at
from covey_node.trees import removing
from covey_node.trees.copying import copy
from covey_node.trees.reaching import folder_in, real_path
from covey_node.trees.removing import remove
from covey_node.trees.threads import off_loop
from covey_node.trees.trash import Trash
from covey_node.trees.walking import Walk, abandoned, set_mode
from covey_node.workspaces.processes import MARKER
from covey_node.workspaces.strays import kill_strays
from tests.trees import as_user
from tests.trees.mess import LINKS

TOP = Path(__file__).parents[2]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def run_case(case, folder, account):
    command = [sys.executable, "-m", as_user.__name__, case.__name__, folder, account]
    done = subprocess.run(command, cwd=TOP, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def lay(top, *files):
    for file in files:
        (top / file).parent.mkdir(parents=True, exist_ok=True)
        (top / file).write_text(file)


async def emptied():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.parametrize("account", [pytest.param("root", marks=as_root), "not root"])
@pytest.mark.parametrize(
    "case",
    [
        as_user.removing_takes_everything_and_follows_no_link,
        as_user.a_copy_is_whole_and_no_larger,
        as_user.a_folder_is_provided_whatever_stands_there,
        as_user.the_trash_takes_a_closed_folder,
    ],
)
def test_on_any_account(case, account, tmp_path):
    run_case(case, tmp_path, account)


@as_root
def test_what_is_another_accounts_is_named_and_holds_nothing_up(tmp_path):
    lay(tmp_path, "tree/theirs/file")
    (tmp_path / "tree/theirs/file").chmod(0o600)
    os.chown(tmp_path / "tree", as_user.NOBODY, as_user.NOBODY)
    run_case(as_user.what_is_another_accounts_stays_and_the_rest_goes, tmp_path, "not root")


@pytest.mark.system
def test_what_is_mounted_in_a_tree_is_not_removed_with_it(tmp_path):
    lay(tmp_path, "data/file", "tree/mounted/.keep", "tree/other")
    program = "import pathlib, covey_node.trees.removing as it; it.remove(pathlib.Path('tree'))"
    script = f'mount --bind data tree/mounted && "$0" -c "{program}"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable]
    assert "busy: 'tree/mounted'" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert os.listdir(tmp_path / "data") == ["file"] and os.listdir(tmp_path / "tree") == ["mounted"]


def test_a_walk_does_not_climb_out_with_a_folder_that_is_moved(tmp_path):
    lay(tmp_path, "tree/a/b/c/file", "tree/a/z", "tree/z", "outside/z")
    seen = {}
    with folder_in(tmp_path / "tree") as top, Walk(top, order=str) as walk:
        for name, is_folder in walk:
            if is_folder:
                walk.enter()
                continue
            seen[walk.path] = walk.facts().st_ino
            if name == "file":
                (tmp_path / "tree/a/b").rename(tmp_path / "outside/b")
    assert list(seen) == ["a/b/c/file", "a/z", "z"] and seen["a/z"] == (tmp_path / "tree/a/z").stat().st_ino


@pytest.mark.parametrize("act", [remove, lambda tree: copy(tree, tree.with_name("copy"))], ids=["remove", "copy"])
@pytest.mark.parametrize("swapped", ["a", "a/b"])
def test_a_folder_that_is_swapped_for_a_link_at_any_step_leads_nowhere(tmp_path, monkeypatch, act, swapped):
    def counted(call):
        def swapping(*args, **options):
            nonlocal calls
            if (calls := calls + 1) == step and (place := top / "tree" / swapped).is_dir():
                place.rename(top / "away")
                place.symlink_to(top / "outside")
            return call(*args, **options)

        return swapping

    step = calls = 0
    while step <= calls:
        step, calls = step + 1, 0
        lay(top := tmp_path / str(step), "tree/a/b/c/file", "outside/b/c/secret", "outside/c/secret", "copy/.keep")
        with monkeypatch.context() as patch:
            for name in ("open", "rmdir", "unlink", "lstat", "scandir"):
                patch.setattr(os, name, counted(getattr(os, name)))
            try:
                act(top / "tree")
            except OSError as error:
                assert act is remove, error
        assert len(list(top.glob("outside/**/secret"))) == 2
        assert not any("secret" in files for _, _, files in os.walk(top / "copy"))
    assert step > 15


def test_a_mode_is_not_set_through_a_link(tmp_path):
    (tmp_path / "folder").mkdir(0o755)
    (tmp_path / "link").symlink_to("folder")
    with folder_in(tmp_path) as top, pytest.raises(OSError):
        set_mode(top, "link", 0o700)
    assert as_user.mode_of(tmp_path / "folder") == 0o755


@pytest.mark.parametrize("start", ["0", "absent/../0"])
def test_a_long_chain_of_links_leads_nowhere(tmp_path, start):
    for number in range(1100):
        (tmp_path / str(number)).symlink_to(str(number + 1))
    assert real_path(tmp_path / start).parent == tmp_path and real_path(tmp_path / "1090") == tmp_path / "1100"


async def test_a_cancel_ends_a_walk_and_waits_for_its_thread(tmp_path):
    lay(tmp_path, "a", "b")
    began, seen = threading.Event(), []

    def work():
        try:
            with folder_in(tmp_path) as top, Walk(top) as walk:
                for name, _ in walk:
                    began.set()
                    abandoned.get().wait()
                    seen.append(name)
        finally:
            seen.append("ended")

    walking = asyncio.create_task(off_loop(work))
    await asyncio.to_thread(began.wait)
    walking.cancel()
    await asyncio.wait([walking])
    assert walking.cancelled() and seen[1:] == ["ended"]


async def test_the_trash_frees_a_name_at_once_and_the_next_start_finishes_what_a_stop_left(tmp_path):
    lay(tmp_path, "session/file")
    (trash := Trash(tmp_path / "trash")).put(tmp_path / "session")
    lay(tmp_path, "session/of-the-next-task")
    await trash.stop()
    assert len(os.listdir(tmp_path / "trash")) == 1
    await Trash(tmp_path / "trash").start()
    await emptied()
    assert not os.listdir(tmp_path / "trash") and os.listdir(tmp_path / "session") == ["of-the-next-task"]


async def test_things_are_removed_where_they_lie_on_a_full_disk(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    lay(tmp_path, "a/file", "b/file")
    for name in ("mkdir", "rename"):
        monkeypatch.setattr(os, name, full)
    (trash := Trash(tmp_path / "trash")).put(tmp_path / "a")
    await trash.remove(tmp_path / "b")
    await emptied()
    assert not os.listdir(tmp_path)


async def test_a_removal_that_lacked_descriptors_is_tried_again_with_the_next(tmp_path, monkeypatch):
    def lacking(_):
        raise OSError(errno.EMFILE, "Too many open files")

    lay(tmp_path, "a/file", "b/file")
    with monkeypatch.context() as patch:
        patch.setattr(removing, "remove", lacking)
        (trash := Trash(tmp_path / "trash")).put(tmp_path / "a")
        await emptied()
    assert trash.stuck
    trash.put(tmp_path / "b")
    await emptied()
    assert not trash.stuck and not os.listdir(tmp_path / "trash")


def test_the_source_has_no_other_way_through_a_whole_tree():
    """ruff bans the functions, but cannot see the methods of a `Path`."""
    found = []
    for file in (*(TOP / "node").rglob("*.py"), *(TOP / "peer").rglob("*.py")):
        text = file.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if "glob(" in text or ".walk(" in text else ():
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                name, call = node.func.attr, ast.unparse(node)
                if name in ("rglob", "walk") or (name.endswith("glob") and ("**" in call or "recursive" in call)):
                    found.append(f"{file}: {call}")
    assert not found


def test_a_git_file_that_points_at_a_long_chain_of_links_is_no_repository(tmp_path):
    for number in range(LINKS):
        os.symlink(str(number + 1), tmp_path / str(number))
    (tmp_path / ".git").write_text("gitdir: 0")
    assert checkout_at(str(tmp_path)) is None


def test_a_process_whose_session_became_a_long_chain_of_links_is_still_killed_at_a_start(tmp_path):
    for number in range(LINKS):
        os.symlink(str(number + 1), tmp_path / str(number))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read _"], env={MARKER: str(tmp_path / "0")}, **pipes) as stray:
        stray.stdout.readline()
        assert kill_strays(tmp_path) == 1
    assert stray.returncode == -signal.SIGKILL

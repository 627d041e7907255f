"""Cases that each run in a process of their own, in an empty folder, with few descriptors and maybe not as root."""

import asyncio
import os
import resource
import stat
import sys
from pathlib import Path

from covey_node.trees.copying import copy
from covey_node.trees.reaching import provide
from covey_node.trees.removing import remove
from covey_node.trees.trash import Trash
from tests.trees import mess

NOBODY = 65534


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def removing_takes_everything_and_follows_no_link():
    os.mkdir("outside", 0o755)
    mess.write("outside/file")
    mess.make("tree", outside="../outside")
    os.chmod("tree", 0)
    os.symlink("outside", "link")
    os.mkfifo("fifo")
    for name in ("tree", "link", "fifo", "absent", "absent/below"):
        remove(Path(name))
    assert os.listdir() == ["outside"] and os.listdir("outside") == ["file"] and mode_of("outside") == 0o755


def a_copy_is_whole_and_no_larger():
    mess.make("tree")
    os.utime("tree/linked", (1000, 2000))
    os.mkdir("copy")
    copy(Path("tree"), Path("copy"))
    assert set(os.listdir("tree")) ^ set(os.listdir("copy")) == {"fifo", "socket", "device"} & set(os.listdir("tree"))
    with mess.inside("copy"):
        mess.dig()
        assert Path("bottom.txt").read_text() == "needle"
    for top in ("tree", "copy"):
        for mode in (0o000, 0o555, 0o444, 0o111):
            for below in ("", "/inner", "/inner/file"):
                path = f"{top}/mode-{mode:o}{below}"
                assert mode_of(path) == mode, path
                os.chmod(path, 0o700)
            assert Path(path).read_text() == "x"
    assert (os.readlink("copy/loop"), os.readlink("copy/out")) == ("loop", "/usr")
    linked, sparse = os.stat("copy/linked"), os.stat("copy/sparse")
    assert os.path.samefile("copy/linked", "copy/chain/linked") and (linked.st_nlink, linked.st_mtime) == (2, 2000)
    assert sparse.st_size == mess.HOLES_BYTES and sparse.st_blocks < 10_000
    with open("copy/sparse", "rb") as file:
        assert os.pread(file.fileno(), 8, mess.HOLES_BYTES // 2 - 1) == b"\0middle\0"


def a_folder_is_provided_whatever_stands_there():
    os.makedirs("closed/kept")
    os.chmod("closed", 0)
    mess.write("file", "a worker's")
    for name in ("closed", "file", "new/below"):
        mess.write(provide(Path(name)) / "written")
    assert os.path.isdir("closed/kept") and [path.read_text() for path in Path().glob(".aside-*")] == ["a worker's"]


def the_trash_takes_a_closed_folder():
    os.makedirs("closed/inner")
    os.chmod("closed", 0)
    asyncio.run(Trash(Path("trash")).remove(Path("closed")))
    assert os.listdir() == ["trash"] and not os.listdir("trash")


def what_is_another_accounts_stays_and_the_rest_goes():
    """`tree/theirs/file` is root's."""
    for name in "az":
        os.makedirs(f"tree/{name}/inner")
    os.mkdir("copy")
    denied = []
    copy(Path("tree"), Path("copy"), on_denied=lambda path, _: denied.append(path))
    assert denied == ["theirs/file"] and sorted(os.listdir("copy")) == ["a", "theirs", "z"]

    async def discard():
        await (trash := Trash(Path("trash"))).remove(Path("tree"))
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return trash.stuck

    [(path, why)] = asyncio.run(discard()).items()
    assert not os.path.lexists("tree") and os.listdir(path) == ["theirs"]
    assert why.endswith("/theirs/file': Permission denied")


if __name__ == "__main__":
    case, folder, account = sys.argv[1:]
    # These load late, and the other account may not be able to read them.
    asyncio.run(asyncio.to_thread(int))
    os.chdir(folder)
    if account == "not root" and os.geteuid() == 0:
        os.chown(".", NOBODY, NOBODY)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
    globals()[case]()

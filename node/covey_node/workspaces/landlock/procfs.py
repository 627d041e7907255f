"""A command's part of /proc. Other processes' command lines hold other users' work, and the owner's secrets."""

import os
import struct

from covey_node.workspaces.landlock.ruleset import checked, libc

# /etc/mtab is a link into it.
WAYS_IN = ("/proc/", "/etc/mtab")
# A program's name and counters. Without them, tools that look for their own children give up.
_OF_ANY_PROCESS = ("stat", "statm", "status", "comm")
# /proc/mounts and /proc/net lead to the keeper's.
_OF_THE_KEEPER = ("mounts", "net/")
_OPENAT2, _AT_FDCWD, _NO_MAGIC_LINKS = 437, -100, 2
_HOW = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _NO_MAGIC_LINKS)


def open_for(thread: int, path: str) -> int | None:
    """For reading. None, or an error, leaves it to Landlock, which also judges where `fd/0` or `root` leads."""
    top, slash, rest = os.path.normpath(path).removeprefix("/proc/").partition("/")
    if top in ("self", "thread-self"):
        path = f"/proc/{_field(thread, b'Tgid')}{f'/task/{thread}' * (top != 'self')}{slash}{rest}"
    # What is held is judged, since a path or a pid may come to mean something else.
    fd = checked(libc.syscall(_OPENAT2, _AT_FDCWD, os.fsencode(path), _HOW, len(_HOW)))
    try:
        if not (real := os.readlink(held := f"/proc/self/fd/{fd}")).startswith("/proc/"):
            return None
        top, _, rest = real.removeprefix("/proc/").partition("/")
        name = rest.split("/", 2)[-1] if rest.startswith("task/") else rest
        is_shared = top == str(os.getpid()) and name.startswith(_OF_THE_KEEPER)
        if not top.isdigit() or name in _OF_ANY_PROCESS or is_shared or is_of_the_command(int(top)):
            return os.open(held, os.O_RDONLY | os.O_NONBLOCK)
        # Empty, as that of a kernel thread is.
        return os.open(os.devnull, os.O_RDONLY) if name == "cmdline" else None
    finally:
        os.close(fd)


def is_of_the_command(pid: int) -> bool:
    while pid > 1:
        if (pid := _field(pid, b"PPid")) == os.getpid():
            return True
    return False


def _field(pid: int, name: bytes) -> int:
    """A line break in a program's name is escaped there."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        return int(file.read(4096).partition(b"\n%b:" % name)[2].partition(b"\n")[0])

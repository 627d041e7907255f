"""Opens for a command what only a mount could give it: cleaned settings, its part of /proc, and its own /dev/shm.

Landlock refuses it all three, so a call that is not recognised here may simply go on.
"""

import os
from collections.abc import Mapping

from covey_node.workspaces.landlock import procfs
from covey_node.workspaces.landlock.calls import Call
from covey_node.workspaces.landlock.ruleset import READ, checked, libc

_SHM = "/dev/shm"


class Opener:
    def __init__(self, copies: dict[str, str], shm: str, grants: Mapping[str, int]) -> None:
        """`copies` has what is read in a file's place, and the new folder `shm` stands for /dev/shm."""
        self._copies, self._copied_names, self._grants = copies, set(map(os.path.basename, copies)), grants
        # The owner may have named the machine's.
        self._serves_proc = grants.get("/proc") != READ
        # The command may put a link in the folder's place.
        self._shm = os.open(shm, os.O_PATH)

    def open(self, call: Call) -> None:
        at = int(call.name == "openat")
        path, flags = _path(call, at), call.integer(at + 1)
        if name := self._in_shm(path):
            fd: int | None = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._shm)
        else:
            fd = None if flags & (os.O_ACCMODE | os.O_CREAT) else self._to_read(call, path)
        if fd is None:
            return call.go_on()
        try:
            return call.answer_with(fd, flags)
        finally:
            os.close(fd)

    def link(self, call: Call) -> None:
        """It is how a named semaphore is made."""
        old, new = (self._in_shm(_path(call, at)) for at in ((0, 1) if call.name == "link" else (1, 3)))
        if not (old and new):
            return call.go_on()
        os.link(old, new, src_dir_fd=self._shm, dst_dir_fd=self._shm, follow_symlinks=False)
        return call.answer()

    def unlink(self, call: Call) -> None:
        if not (name := self._in_shm(_path(call, int(call.name == "unlinkat")))):
            return call.go_on()
        os.unlink(name, dir_fd=self._shm)
        return call.answer()

    def _to_read(self, call: Call, path: str) -> int | None:
        try:
            if path.startswith(procfs.WAYS_IN) and self._serves_proc:
                return procfs.open_for(call.pid, path)
            if path.rpartition("/")[2] in self._copied_names and (real := os.path.realpath(path)) in self._copies:
                return _padded(self._copies[real], os.path.getsize(real))
        except OSError:
            pass
        return None

    def _in_shm(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        is_private = folder == _SHM and folder not in self._grants and path not in self._grants
        return name if is_private and name.strip(".") else ""


def _path(call: Call, at: int) -> str:
    """The one in that argument, from the root. It is empty if it cannot be read."""
    try:
        if (path := call.path(at)).startswith("/"):
            return path
        return f"{os.readlink(call.start(at - 1 if call.name.endswith('at') else None)).rstrip('/')}/{path}"
    except OSError:
        return ""


def _padded(copy: str, size_bytes: int) -> int:
    """Cargo's git library reads just as much as `stat` says that the original has, so a line must end there."""
    with open(copy, "rb") as file:
        text = file.read() + b"\n"
    cut = text.rfind(b"\n", 0, size_bytes) + 1
    with open(checked(libc.memfd_create(b"settings", 0)), "wb", buffering=0) as served:
        served.write(text[:cut].ljust(size_bytes, b"\n") + text[cut:])
        served.seek(0)
        return os.dup(served.fileno())

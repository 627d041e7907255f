"""Treats what a command may not write as a read-only mount would. Landlock would let it change any file's mode, owner
or times, and tell it that it may write there.
"""

import contextlib
import errno
import os
import struct

from covey_node.workspaces.landlock.calls import Call
from covey_node.workspaces.landlock.ruleset import checked, libc

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
# Which argument is the descriptor, the path, the first new value and the flags.
ARGUMENTS = {
    **dict.fromkeys(("chmod", "chown", "lchown", "utime", "utimes", "access"), (None, 0, 1, None)),
    **dict.fromkeys(("fchmod", "fchown"), (0, None, 1, None)),
    **dict.fromkeys(("fchmodat", "futimesat", "faccessat"), (0, 1, 2, None)),
    **dict.fromkeys(("fchmodat2", "utimensat", "faccessat2"), (0, 1, 2, 3)),
    "fchownat": (0, 1, 2, 4),
}
_OWN_DESCRIPTORS = ("/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/")


def change(call: Call, writable: tuple[str, ...]) -> None:
    """Each of `writable` ends with a slash."""
    value = ARGUMENTS[call.name][2]
    fd = _open(call)
    try:
        # Through this name, what was judged is what is changed, even if it is a link.
        if _is_outside(held := f"/proc/self/fd/{fd}", writable):
            raise OSError(errno.EROFS, "")
        if "chmod" in call.name:
            os.chmod(held, call.integer(value) & 0o7777)
        elif "chown" in call.name:
            checked(libc.chown(held.encode(), call.integer(value), call.integer(value + 1)))
        else:
            checked(libc.utimensat(_AT_FDCWD, held.encode(), _times(call, value), 0))
    finally:
        os.close(fd)
    call.answer()


def say_if_writable(call: Call, writable: tuple[str, ...]) -> None:
    """pip goes by the answer to choose where it installs."""
    with contextlib.suppress(OSError):
        fd = _open(call)
        try:
            if _is_outside(f"/proc/self/fd/{fd}", (*writable, "/dev/")):
                return call.answer(errno.EROFS)
        finally:
            os.close(fd)
    return call.go_on()


def _is_outside(held: str, folders: tuple[str, ...]) -> bool:
    real = os.readlink(held)
    return real.startswith("/") and not f"{real}/".startswith(folders)


def _open(call: Call) -> int:
    folder, name, _, flags = ARGUMENTS[call.name]
    start = call.start(folder)
    path = call.path(name) if name is not None and call.arguments[name] else None
    if path == "" and (flags is None or not call.integer(flags) & _AT_EMPTY_PATH):
        raise OSError(errno.ENOENT, "")
    if not path:
        return os.open(start, os.O_PATH)
    for own in filter(path.startswith, _OWN_DESCRIPTORS):
        path = f"/proc/{call.pid}/fd/{path.removeprefix(own)}"
    stops_at_link = call.name == "lchown" or (flags is not None and call.integer(flags) & _AT_SYMLINK_NOFOLLOW)
    return os.open(os.path.join(start, path), os.O_PATH | os.O_NOFOLLOW * bool(stops_at_link))


def _times(call: Call, at: int) -> bytes | None:
    """As `utimensat` takes them."""
    if not call.arguments[at]:
        return None
    if call.name == "utime":
        return struct.pack("q8xq8x", *struct.unpack("2q", call.read(at, 16)))
    read, read_part, written, written_part = struct.unpack("4q", call.read(at, 32))
    scale = 1 if call.name == "utimensat" else 1000
    return struct.pack("4q", read, read_part * scale, written, written_part * scale)

"""The seccomp filter that refuses some system calls and hands others to the keeper, and one such call as it waits."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

from covey_node.workspaces.landlock.ruleset import checked, libc

# Each machine's number for seccomp, and its column in `_NUMBERS`.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
# fmt: off
_NUMBERS = {
    "open": (2, None), "openat": (257, 56), "link": (86, None), "linkat": (265, 37),
    "access": (21, None), "faccessat": (269, 48), "faccessat2": (439, 439),
    "unlink": (87, None), "unlinkat": (263, 35), "prctl": (157, 167),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
    "socket": (41, 198), "socketpair": (53, 199), "listen": (50, 201), "connect": (42, 203),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "prlimit64": (302, 261), "setpriority": (141, 140), "ioprio_set": (251, 30), "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217), "request_key": (249, 218),
    "keyctl": (250, 219), "io_uring_setup": (425, 425), "ioctl": (16, 29), "seccomp": (317, 277),
}
# fmt: on
# From `file_setattr` on. What a later kernel adds may be another way round these walls.
_FIRST_UNKNOWN = 469
_ARCH, _COLUMN = MACHINES.get(os.uname().machine, (0, 0))
_NAMES = {numbers[_COLUMN]: name for name, numbers in _NUMBERS.items()}

_ASKED = """chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat
    link unlink socket socketpair setpriority ioprio_set"""
# Their first argument is a process, or 0 for the caller.
OF_PROCESSES = ("prlimit64", "sched_setparam", "sched_setscheduler", "sched_setaffinity", "sched_setattr")
# What all processes of the account share, and a way to make calls that no filter sees.
_ABSENT = """shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink
    add_key request_key keyctl io_uring_setup"""
# Of these, Fast Open connects with no `connect`. The number is that of the argument with the flags.
_SENDING, _MSG_FASTOPEN = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}, 0x20000000
# They change a file that is open only for reading: FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY.
_CHANGING_IOCTLS, _TIOCGPTPEER = (0x40086602, 0x401C5820, 0x40806685), 0x5441

# Nothing that the keeper serves is opened so.
_NOT_SERVED = os.O_WRONLY | os.O_DIRECTORY | 0o10000000  # O_PATH
_SET_DUMPABLE = 4

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_RECEIVE, _ANSWER, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE, _AT_THAT_NUMBER, _AS_THE_ANSWER = 1, 1, 2
_AT_FDCWD, _MAX_PATH_BYTES = -100, 4096

Steps = list[tuple[int, int, int, int]]


def program(*, holds_network: bool) -> bytes:
    """In classic BPF."""
    verdicts = dict.fromkeys([*_ASKED.split(), *("connect", "listen") * holds_network], _end(_ASK))
    verdicts |= dict.fromkeys(_ABSENT.split(), _end(_FAIL | errno.ENOSYS))
    verdicts |= {name: _end(_FAIL | errno.EOPNOTSUPP) for name in _NUMBERS if "xattr" in name}
    verdicts |= dict.fromkeys(OF_PROCESSES, _argument(0) + _when(_IF_EQUAL, 0, _end(_ALLOW)) + _end(_ASK))
    for name, at in _SENDING.items() if holds_network else ():
        verdicts[name] = _argument(at) + _when(_IF_ANY_BIT, _MSG_FASTOPEN, _end(_FAIL | errno.EOPNOTSUPP))
    # Asking takes time, which is spared what goes through a tree from a descriptor, as `rm -r` and `grep -r` do.
    by_path = _argument(0) + _when(_IF_EQUAL, _AT_FDCWD % 2**32, _end(_ASK))
    verdicts |= dict.fromkeys(("linkat", "unlinkat"), by_path)
    for name, at in (("open", 1), ("openat", 2)):
        walking = _when(_IF_ANY_BIT, os.O_NOCTTY, by_path + _end(_ALLOW)) * (name == "openat")
        verdicts[name] = _argument(at) + _when(_IF_ANY_BIT, _NOT_SERVED, _end(_ALLOW)) + walking + _end(_ASK)
    for name, at in (("access", 1), ("faccessat", 2), ("faccessat2", 2)):
        verdicts[name] = _argument(at) + _when(_IF_ANY_BIT, os.W_OK, _end(_ASK))
    # It would shut out the keeper. Landlock already shuts out the processes of other commands.
    verdicts["prctl"] = _argument(0) + _when(_IF_EQUAL, _SET_DUMPABLE, _end(_FAIL | 0))
    verdicts["ioctl"] = _argument(1) + _when(_IF_EQUAL, _TIOCGPTPEER, _end(_ASK))
    for request in _CHANGING_IOCTLS:
        verdicts["ioctl"] += _when(_IF_EQUAL, request, _end(_FAIL | errno.EOPNOTSUPP))
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCH), *_end(_FAIL | errno.ENOSYS), (_LOAD, 0, 0, 0)]
    steps += _when(_IF_AT_LEAST, _FIRST_UNKNOWN, _end(_FAIL | errno.ENOSYS))
    for name, verdict in verdicts.items():
        if (number := _NUMBERS[name][_COLUMN]) is not None:
            steps += _when(_IF_EQUAL, number, verdict + _end(_ALLOW))
    return b"".join(struct.pack("HBBI", *step) for step in steps + _end(_ALLOW))


def install(steps: bytes) -> int:
    """Returns the descriptor on which the calls of this process and its descendants arrive."""
    kept = ctypes.create_string_buffer(steps)
    described = struct.pack("HP", len(steps) // 8, ctypes.addressof(kept))
    fd = checked(libc.syscall(_NUMBERS["seccomp"][_COLUMN], _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, described))
    # Since Linux 6.6 the caller can hand its processor straight to the keeper.
    with contextlib.suppress(OSError):
        fcntl.ioctl(fd, _SET_FLAGS, 1)
    return fd


class Call:
    """Another thread can change what an argument points to. So the keeper acts on its own copy of that, and lets a
    call go on only if its numbers alone make it safe, or if Landlock will judge it.
    """

    def __init__(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, received := bytearray(80))
        self._listener = listener
        self._id, self.pid, number, *self.arguments = struct.unpack("QI4xi12x6Q", received)
        self.name = _NAMES[number]

    def integer(self, at: int) -> int:
        return ctypes.c_int(self.arguments[at]).value

    def read(self, at: int, size_bytes: int) -> bytes:
        """What an argument points to, or less where its memory ends."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size_bytes, self.arguments[at])
        except OverflowError:
            raise OSError(errno.EFAULT, "") from None
        finally:
            os.close(memory)

    def path(self, at: int) -> str:
        return os.fsdecode(self.read(at, _MAX_PATH_BYTES).partition(b"\0")[0])

    def descriptor(self, at: int) -> str:
        return f"/proc/{self.pid}/fd/{self.integer(at)}"

    def start(self, at: int | None) -> str:
        """Where a relative path begins: at the descriptor in that argument, or in the working folder."""
        return f"/proc/{self.pid}/cwd" if at is None or self.integer(at) == _AT_FDCWD else self.descriptor(at)

    def fact(self, at: int, name: str) -> str:
        """Of the descriptor in that argument."""
        with open(f"/proc/{self.pid}/fdinfo/{self.integer(at)}", "rb", buffering=0) as file:
            words = os.fsdecode(file.read(4096)).split()
        return words[words.index(f"{name}:") + 1]

    def answer(self, error: int = 0) -> None:
        fcntl.ioctl(self._listener, _ANSWER, struct.pack("QqiI", self._id, 0, -error, 0))

    def go_on(self) -> None:
        fcntl.ioctl(self._listener, _ANSWER, struct.pack("QqiI", self._id, 0, 0, _CONTINUE))

    def answer_with(self, fd: int, flags: int) -> None:
        self._add(_AS_THE_ANSWER, fd, 0, flags)

    def replace(self, at: int, fd: int, flags: int) -> None:
        self._add(_AT_THAT_NUMBER, fd, self.integer(at), flags)

    def _add(self, how: int, fd: int, number: int, flags: int) -> None:
        fcntl.ioctl(self._listener, _ADD_FD, struct.pack("Q4I", self._id, how, fd, number, flags & os.O_CLOEXEC))


def _end(verdict: int) -> Steps:
    return [(_RETURN, 0, 0, verdict)]


def _argument(at: int) -> Steps:
    return [(_LOAD, 0, 0, 16 + 8 * at)]


def _when(test: int, value: int, then: Steps) -> Steps:
    return [(test, 0, len(then), value), *then]

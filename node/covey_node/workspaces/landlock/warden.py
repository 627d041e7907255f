"""What a keeper does for a command under Landlock: its private folder, its walls, and the calls that it must judge."""

import contextlib
import errno
import os
import socket
import struct

from covey_node.workspaces.landlock import attributes, calls, ruleset
from covey_node.workspaces.landlock.calls import Call
from covey_node.workspaces.landlock.opening import Opener
from covey_node.workspaces.landlock.procfs import is_of_the_command
from covey_node.workspaces.landlock.sockets import Place, Sockets, is_loopback

# The arguments of `Warden`.
Walls = tuple[int, bytes, dict[str, int], dict[str, str], set[Place] | None, str, dict[str, str]]

# The value of their first argument with which the second is a process, and no group or account.
_ONE_PROCESS = {"setpriority": 0, "ioprio_set": 1}
_REMOVE = 'chmod -R u+rwX "$0"; rm -rf "$0"'


class Warden:
    def __init__(
        self,
        abi: int,
        program: bytes,
        grants: dict[str, int],
        copies: dict[str, str],
        places: set[Place] | None,
        scratch: str,
        links: dict[str, str],
    ) -> None:
        """By real path, `grants` has rights, and `copies` what is read in a file's place. `places` is all that may be
        dialed, or None for anything. `scratch` is made for the command, with `links` in it.
        """
        self._abi, self._program, self._places, self._scratch, self._links = abi, program, places, scratch, links
        self._grants = grants | {scratch: ruleset.WRITE}
        self._writable = (*(f"{path}/" for path, rights in self._grants.items() if rights == ruleset.WRITE), "/memfd:")
        self._copies = copies
        self.sockets = Sockets(abi, places)
        self.listener = -1

    def __enter__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        os.mkdir(self._scratch, 0o700)

    def __exit__(self, *_: object) -> None:
        """Once every process is gone."""
        try:
            _remove(self._scratch)
        except (OSError, RecursionError):
            with contextlib.suppress(OSError):
                os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", _REMOVE, self._scratch], {"PATH": os.defpath}), 0)

    def prepare(self) -> None:
        """No other process has been in the folder yet."""
        for folder in ("tmp", "home", "shm"):
            os.mkdir(f"{self._scratch}/{folder}")
        for name, target in self._links.items():
            os.makedirs(os.path.dirname(link := f"{self._scratch}/{name}"), exist_ok=True)  # noqa: TID251
            os.symlink(target, link)
        self._opener = Opener(self._copies, f"{self._scratch}/shm", self._grants)
        ports = None if self._places is None else {port for address, port in self._places if is_loopback(address)}
        self._ruleset = ruleset.make(self._abi, self._grants, ports)

    def confine(self) -> None:
        """In the child, just before it becomes the command."""
        ruleset.enter(self._ruleset)
        socket.send_fds(self._theirs, [b"L"], [calls.install(self._program)])

    def begin(self) -> None:
        """Once the command runs. What the keeper then does for it, it does with no more rights than it has."""
        self._theirs.close()
        ruleset.drop_privileges()
        # None comes from a child that was killed.
        self.listener = next(iter(socket.recv_fds(self._ours, 1, 1)[1]), -1)

    def serve(self) -> None:
        # Its caller may be killed at any time.
        with contextlib.suppress(OSError):
            call = Call(self.listener)
            try:
                self._judge(call)
            except (OSError, ValueError, struct.error) as error:
                call.answer(getattr(error, "errno", None) or errno.EINVAL)

    def _judge(self, call: Call) -> None:
        match call.name:
            case "open" | "openat":
                self._opener.open(call)
            case "link" | "linkat":
                self._opener.link(call)
            case "unlink" | "unlinkat":
                self._opener.unlink(call)
            case "socket" | "socketpair":
                self.sockets.make(call)
            case "listen":
                self.sockets.listen(call)
            case "connect":
                self.sockets.connect(call)
            case "ioctl":
                _open_terminal(call)
            case "access" | "faccessat" | "faccessat2":
                attributes.say_if_writable(call, self._writable)
            case name if name in attributes.ARGUMENTS:
                attributes.change(call, self._writable)
            # With the node's limits or priority in its hands, a command could stop it as well as with a signal.
            case name if name in calls.OF_PROCESSES and is_of_the_command(call.integer(0)):
                call.go_on()
            case name if _ONE_PROCESS.get(name) == call.integer(0) and is_of_the_command(call.integer(1) or call.pid):
                call.go_on()
            case _:
                call.answer(errno.EPERM)


def _open_terminal(call: Call) -> None:
    """The far end of one that the command has made. It is not shown /dev/pts, where the owner's terminals are."""
    number, flags = call.fact(0, "tty-index"), call.integer(2)
    fd = os.open(f"/dev/pts/{int(number)}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    try:
        if call.fact(0, "tty-index") != number:
            raise OSError(errno.EBADF, "")
        call.answer_with(fd, flags)
    finally:
        os.close(fd)


def _remove(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        (_remove if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    os.rmdir(folder)

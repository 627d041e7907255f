"""Supervises one command that has no sandbox, so that nothing it starts outlives it or the node.

Run as `python -I -S keeper.py FD`, where FD is a socket to the node. The node sends an 8-byte length and
the marshalled `(program, argv, env)`; the keeper answers with the command's pid, or a negated errno. After
that, any byte means SIGTERM for all, and the end of the stream means SIGKILL. The keeper exits last, with
the command's status. Every turn pays for this script's start, so it imports as little as it can.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would bring in `enum`.
import errno
import marshal
import os
import select
import sys

_PR_SET_CHILD_SUBREAPER = 36


class _Family:
    """The command and every process that descends from it."""

    def __init__(self, command_pid: int) -> None:
        self._command_pid = command_pid
        self.status: int | None = None

    def reap(self, *, block: bool = False) -> bool:
        """Collects the children that have ended, and tells whether any are left."""
        while True:
            try:
                pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._command_pid:
                code = os.waitstatus_to_exitcode(status)
                self.status = code if code >= 0 else 128 - code
            block = False

    def send(self, number: int) -> bool:
        """Signals everyone, and tells whether that reached a child of the keeper."""
        if sys.platform != "linux":
            return _send(-self._command_pid, number)
        children = _children_by_parent()
        own = children.pop(os.getpid(), [])
        everyone = list(own)
        for pid in everyone:
            everyone += children.pop(pid, [])
        return not {pid for pid in everyone if _send(pid, number)}.isdisjoint(own)

    def kill(self) -> None:
        if sys.platform != "linux":
            self.send(signal.SIGKILL)  # Orphans are not adopted there, so `reap` knows nothing of them.
        # Whoever was forked during one round is adopted and met in the next. Processes of another user
        # (sudo) cannot be killed, and waiting for them would hang the node.
        while self.reap() and self.send(signal.SIGKILL):
            self.reap(block=True)


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    return children


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        import ctypes

        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _receive(node_fd: int, size_bytes: int) -> bytes:
    data = b""
    while len(data) < size_bytes:
        chunk = os.read(node_fd, size_bytes - len(data))
        if not chunk:
            os._exit(128 + signal.SIGKILL)
        data += chunk
    return data


def _spawn(program: bytes, argv: list[bytes], env: dict[bytes, bytes]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        # In a group of its own, a script's `kill 0` does not hit the keeper.
        return os.posix_spawn(program, argv, env, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        if error.errno != errno.ENOEXEC or program == b"/bin/sh":
            raise
    # A script with no "#!" line goes to the shell, as it does in the sandbox.
    return _spawn(b"/bin/sh", [b"/bin/sh", program, *argv[1:]], env)


def _watch(family: _Family, node_fd: int, signal_fd: int) -> None:
    """Returns when it is time to kill whatever is left."""
    poller = select.poll()
    poller.register(node_fd, select.POLLIN)
    poller.register(signal_fd, select.POLLIN)
    in_grace = False
    while family.reap() and (family.status is None or in_grace):
        for fd, _ in poller.poll():
            received = os.read(fd, 256)
            if not received:
                return
            if fd == node_fd:
                in_grace = True
                family.send(signal.SIGTERM)


def main(node_fd: int) -> int:
    os.set_inheritable(node_fd, False)
    signal_fd, wakeup_fd = os.pipe()
    os.set_blocking(wakeup_fd, False)
    signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
    # The keeper takes orders from the node alone: a stray `pkill python` must not set the command free.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        _adopt_orphans()
        pid = _spawn(*marshal.loads(_receive(node_fd, int.from_bytes(_receive(node_fd, 8)))))
    except OSError as error:
        os.write(node_fd, b"%d" % -(error.errno or errno.EIO))
        return 127
    family = _Family(pid)
    try:
        os.write(node_fd, b"%d" % pid)
        _watch(family, node_fd, signal_fd)
    except ConnectionError:
        pass  # The node has died.
    finally:
        family.kill()
    return 128 + signal.SIGKILL if family.status is None else family.status


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))

"""A script that supervises commands outside bubblewrap, so that nothing they start outlives them or the node.

Python takes far longer to start than to fork, so a node starts this once, with a socket as its standard input, and it
forks a keeper for each command. A request is one byte with four descriptors: a socket to the node, and the command's
three streams. On that socket the node sends an 8-byte length and the marshalled order, which `_start` takes
apart. The keeper answers with two lines: the command's pid or a negated errno, and once all are gone its status, with
the connections that it was refused. In between, any byte means SIGTERM for all, and the end of the stream SIGKILL.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable

# It runs with no site-packages.
sys.path.append(__file__.rsplit("/", 3)[0])
from covey_node.workspaces.landlock.warden import Warden

_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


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
    if sys.platform == "linux" and _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _receive(node_fd: int, size_bytes: int) -> bytes:
    data = b""
    while len(data) < size_bytes:
        chunk = os.read(node_fd, size_bytes - len(data))
        if not chunk:
            raise ConnectionAbortedError
        data += chunk
    return data


def _limit(max_files: int, writes: list[tuple[str, str]], rlimits: list[tuple[int, int]]) -> None:
    for path, text in writes:
        os.write(fd := os.open(path, os.O_WRONLY), text.encode())
        os.close(fd)
    for kind, value in rlimits:
        resource.setrlimit(kind, (value, value))
    # The hard limit may have been lowered since the node started.
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def _become(program: bytes, argv: list[bytes], env: dict[bytes, bytes]) -> None:
    # In a group of its own, a script's `kill 0` does not hit the keeper.
    os.setpgid(0, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, argv, env)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no "#!" line goes to the shell, as it does in the sandbox.
    os.execve(b"/bin/sh", [b"/bin/sh", program, *argv[1:]], env)


def _spawn(child: Callable[[], None]) -> int:
    """Returns once `child` has become another program, or raises its error."""
    heard, said = os.pipe()
    if not (pid := os.fork()):
        try:
            child()
        except (OSError, MemoryError) as error:
            os.write(said, b"%d" % getattr(error, "errno", errno.ENOMEM))
        finally:
            os._exit(126)
    os.close(said)
    number = int(os.read(heard, 16) or 0)
    os.close(heard)
    if number:
        os.waitpid(pid, 0)
        raise OSError(number, os.strerror(number))
    return pid


def _watch(family: _Family, node_fd: int, signal_fd: int, warden: Warden | None) -> None:
    """Returns when it is time to kill whatever is left."""
    poller = select.poll()
    poller.register(node_fd, select.POLLIN)
    poller.register(signal_fd, select.POLLIN)
    if warden and warden.listener >= 0:
        poller.register(warden.listener, select.POLLIN)
    in_grace = False
    while family.reap() and (family.status is None or in_grace):
        for fd, event in poller.poll():
            if warden and fd == warden.listener:
                warden.serve() if event & select.POLLIN else poller.unregister(fd)
                continue
            received = os.read(fd, 256)
            if not received:
                return
            if fd == node_fd:
                in_grace = True
                family.send(signal.SIGTERM)


def _start(node_fd: int, held: contextlib.ExitStack) -> tuple[int, Warden | None]:
    order = _receive(node_fd, int.from_bytes(_receive(node_fd, 8)))
    (program, argv, env, cwd), session, limits, walls = marshal.loads(order)
    if select.select([node_fd], [], [], 0)[0]:
        raise ConnectionAbortedError  # It was called off, or the node has died.
    os.chdir(cwd)
    if warden := Warden(*walls) if walls else None:
        held.enter_context(warden)
        warden.prepare()

    def child() -> None:
        _limit(*limits)
        if warden:
            warden.confine()
        _become(program, argv, env)

    pid = _spawn(child)
    # A fork has no environment of its own to show, so `kill_strays` knows a keeper by where it stands.
    with contextlib.suppress(OSError):
        os.chdir(session)
    return pid, warden


def _keep(node_fd: int, streams: list[int]) -> None:
    os.setsid()
    os.set_inheritable(node_fd, False)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    signal_fd, wakeup_fd = os.pipe()
    os.set_blocking(wakeup_fd, False)
    signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    _adopt_orphans()
    with contextlib.ExitStack() as held:
        pid, warden = _start(node_fd, held)
        held.callback((family := _Family(pid)).kill)
        if warden:
            warden.begin()
        os.write(node_fd, b"%d\n" % pid)
        _watch(family, node_fd, signal_fd, warden)
    status = 128 + signal.SIGKILL if family.status is None else family.status
    os.write(node_fd, " ".join([str(status), *(warden.sockets.refused if warden else ())]).encode() + b"\n")


def _refuse(node_fd: int, error: OSError) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(node_fd, b"%d\n" % -(error.errno or errno.ECANCELED))


def _fork_keeper(node_fd: int, streams: list[int]) -> None:
    if os.fork():
        return
    try:
        _keep(node_fd, streams)
    except OSError as error:
        _refuse(node_fd, error)
    finally:
        os._exit(0)


def main() -> None:
    # Orders come from the node alone: a stray `pkill python` must not set a command free.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while fds := socket.recv_fds(requests, 1, 4)[1]:
        try:
            _fork_keeper(fds[0], fds[1:])
        except OSError as error:
            _refuse(fds[0], error)
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    main()

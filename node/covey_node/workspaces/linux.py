"""Runs a command in a PID namespace under bubblewrap; the node's only Linux-only calls are here.

There are three layers: bwrap itself, the namespace's first process ("init"), and the command. The kernel
empties the namespace before it reports init's end, so init's pidfd tells when every process is gone.
"""

import asyncio
import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from covey_node.open_files import USUAL_LIMITS
from covey_node.workspaces import keyrings
from covey_node.workspaces.limits import Hold
from covey_node.workspaces.network.gateway import Gateway

# `os` has these calls only if the machine that built this Python had them, and conda's was too old.
_libc = ctypes.CDLL(None, use_errno=True)
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN, _P_PIDFD, _MFD_CLOEXEC = 424, 434, 3, 1


def _call(function: Callable[..., int], *arguments: int | bytes | None) -> int:
    if (result := function(*arguments)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def pidfd_open(pid: int) -> int:
    return _call(_libc.syscall, _SYS_PIDFD_OPEN, pid, 0)


def _send_signal(pidfd: int, number: int) -> None:
    _call(_libc.syscall, _SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def has_pidfds() -> bool:
    try:
        os.close(pidfd_open(os.getpid()))
    except OSError:
        return False
    return True


class SandboxedTree:
    """A command and all that it starts, inside a sandbox. It dies with the thread that made it.

    bwrap ties init to its parent only after mounting. A node killed in those few milliseconds leaves the
    tree to `kill_strays` at its next start.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        supervisor_env: Mapping[str, str],
        bwrap: str,
        options: Sequence[str],
        named_fds: Sequence[int],
        hold: Hold,
        gateway: Gateway | None,
    ) -> None:
        self._gateway = gateway
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[int] = self._loop.create_future()
        self._announced = asyncio.Event()
        self._announcement = b""
        self._init_pid = 0
        self._init_fd: int | None = None
        self._doomed = False
        self._hold = hold

        # The environment travels in a memory file. On the command line anyone could read it, and as
        # bwrap's own, LD_PRELOAD and its like would act outside the sandbox.
        options = [*hold.mounts(options), "--chdir", os.path.realpath(cwd), "--clearenv"]
        for name, value in env.items():
            options += ["--setenv", name, value]
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            filter_fd = _in_memory(keyrings.CLOSED, theirs)
            options += ["--seccomp", str(filter_fd)]
            options_fd = _in_memory(b"".join(os.fsencode(option) + b"\0" for option in options), theirs)
            self._info_fd, info_fd = os.pipe()
            ours.callback(os.close, self._info_fd)
            theirs.callback(os.close, info_fd)
            gate_fd, our_end = os.pipe()
            self._gate = ours.enter_context(open(our_end, "wb", buffering=0))
            theirs.callback(os.close, gate_fd)
            channels = ["--args", str(options_fd), "--info-fd", str(info_fd), "--block-fd", str(gate_fd)]
            self._bwrap = subprocess.Popen(
                [*hold.launcher(), bwrap, *channels, "--", *_restoring_pwd(argv, env)],
                env=supervisor_env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=(options_fd, filter_fd, info_fd, gate_fd, *named_fds),
                start_new_session=True,
            )
            ours.pop_all()
        self.pipes = self._bwrap.stdin, self._bwrap.stdout, self._bwrap.stderr
        # Opened after some descriptors were given back, so that it cannot fail for want of one.
        self._bwrap_fd = pidfd_open(self._bwrap.pid)
        self._loop.add_reader(self._bwrap_fd, self._on_bwrap_exit)
        self._loop.add_reader(self._info_fd, self._on_info)

    async def start(self) -> None:
        """The command starts only once there is a hold on init, and a way out."""
        await self._announced.wait()
        if self._gateway and self._init_fd is not None:
            # An init that failed while mounting has said why.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                await self._gateway.open_inside(self._init_pid)
        self._gate.close()

    def terminate(self) -> None:
        import psutil  # A megabyte, which only a turn that is stopped needs.

        processes = []
        if self._init_fd is not None and self._bwrap.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes = psutil.Process(self._init_pid).children(recursive=True)
        if not processes:
            self.kill()
            return
        # bwrap ends the namespace as soon as the command exits. Held still, it leaves the grace to the
        # command's children too; init ends by itself after the last of them.
        _send_signal(self._bwrap_fd, signal.SIGSTOP)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()

    def kill(self) -> None:
        self._doomed = True
        if self._init_fd is not None:
            with contextlib.suppress(ProcessLookupError):
                _send_signal(self._init_fd, signal.SIGKILL)

    def _on_info(self) -> None:
        if chunk := os.read(self._info_fd, 4096):
            self._announcement += chunk
            return
        self._unwatch(self._info_fd)
        # bwrap may have failed before it had an init, or init while mounting; its stderr says why.
        with contextlib.suppress(ValueError, OSError):
            self._init_pid = json.loads(self._announcement)["child-pid"]
            self._init_fd = pidfd_open(self._init_pid)
            self._loop.add_reader(self._init_fd, self._on_init_exit, self._init_fd)
            resource.prlimit(self._init_pid, resource.RLIMIT_NOFILE, USUAL_LIMITS)
            self._hold.limit(self._init_pid)
        if self._doomed:
            self.kill()
        self._announced.set()
        self._finish_if_gone()

    def _on_init_exit(self, init_fd: int) -> None:
        # A node that is a container's first process inherits init and has to reap it.
        with contextlib.suppress(OSError):
            os.waitid(_P_PIDFD, init_fd, os.WEXITED | os.WNOHANG)
        self._unwatch(init_fd)
        self._init_fd = None
        if self._bwrap.returncode is None:
            _send_signal(self._bwrap_fd, signal.SIGCONT)
        self._finish_if_gone()

    def _on_bwrap_exit(self) -> None:
        self._unwatch(self._bwrap_fd)
        # An init that was not yet announced is still in bwrap's group.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._bwrap.pid, signal.SIGKILL)
        self._bwrap.wait()
        self.kill()
        self._finish_if_gone()

    def _finish_if_gone(self) -> None:
        status = self._bwrap.returncode
        if status is not None and self._announced.is_set() and self._init_fd is None:
            self._gate.close()
            self.gone.set_result(status if status >= 0 else 128 - status)

    def _unwatch(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        os.close(fd)


def _in_memory(content: bytes, stack: contextlib.ExitStack) -> int:
    file = stack.enter_context(open(_call(_libc.memfd_create, b"bwrap", _MFD_CLOEXEC), "w+b"))  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file.fileno()


def _restoring_pwd(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """bwrap sets PWD whatever it is told, so env(1) puts it back."""
    pwd = [f"PWD={env['PWD']}"] if "PWD" in env else []
    # env(1) would take a program with "=" in its path for a variable.
    go_between = ["/usr/bin/nice", "-n", "0", "--"] if "=" in argv[0] else []
    return ["/usr/bin/env", "-u", "PWD", "--", *pwd, *go_between, *argv]

"""Starts nodes and commands by forking one that has done their imports, which is most of what a start costs."""

import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback

_NODE = [
    "covey_node.cli.main",
    "covey_node.cli.commands.task",
    "covey_node.app.process",
    "tomlkit",
    "aiohttp.web",
    "cryptography.hazmat.backends.openssl",
]
# By a word in a node's settings, what it would import at its first turn.
_LIBRARIES = {
    '"acp"': ["covey_node.agents.acp.runner"],
    "[models": ["pydantic_ai.models.openai", "openai.resources.chat"],
    '"anthropic"': ["pydantic_ai.models.anthropic"],
}
_asking = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, env, log, *, settings="", cwd=None):
        output, status = os.pipe(), os.pipe()
        modules = [module for word, modules in _LIBRARIES.items() if word in settings for module in modules]
        request = json.dumps([arguments, env, str(cwd or os.getcwd()), modules]).encode()
        with _asking:
            socket.send_fds(_nursery(), [request], [output[1], log.fileno(), status[1]])
        os.close(output[1])
        os.close(status[1])
        self.stdout, self._status = open(output[0]), open(status[0], "rb", buffering=0)  # noqa: SIM115
        self.pid, self.returncode = int(self._status.read(10)), None
        self._reaping = threading.Lock()

    def poll(self):
        with self._reaping:
            if self.returncode is None and select.select([self._status], [], [], 0)[0]:
                with self._status:
                    self.returncode = int(self._status.read(10))
        return self.returncode

    def wait(self, timeout=None):
        with contextlib.suppress(ValueError, OSError):  # Another thread has seen it end.
            if not select.select([self._status], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("covey serve", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def run(arguments, env, cwd):
    with tempfile.TemporaryFile("w+") as errors:
        process = Forked(arguments, env, errors, cwd=cwd)
        with process.stdout:
            output = process.stdout.read()
        status = process.wait()
        errors.seek(0)
        return subprocess.CompletedProcess(arguments, status, output, errors.read())


@functools.cache
def _nursery():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        _nursery.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


def _serve():
    """Ends when the test process does."""
    os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="NONE")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    requests = socket.socket(fileno=0)
    while (received := socket.recv_fds(requests, 2**20, 3))[0]:
        arguments, env, folder, modules = json.loads(received[0])
        for module in _NODE + modules:
            importlib.import_module(module)
        gc.freeze()
        if os.fork() == 0:
            try:
                _watch(arguments, env, folder, *received[1])
            finally:
                os._exit(0)
        for descriptor in received[1]:
            os.close(descriptor)


def _watch(arguments, env, folder, output, log, status):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if pid := os.fork():
        os.close(output)
        os.write(status, b"%10d" % pid)
        os.write(status, b"%10d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        return
    os.dup2(output, 1)
    os.dup2(log, 2)
    for descriptor in (output, log, status):
        os.close(descriptor)
    sys.stdout, sys.stderr = (open(number, "w", 1, closefd=False) for number in (1, 2))  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    gc.enable()
    code = 1
    try:
        sys.modules["covey_node.cli.main"].main()
    except SystemExit as leaving:
        code = leaving.code or 0
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve()

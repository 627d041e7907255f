"""Two nodes from a plain install and a scripted model, in a network namespace that has only loopback."""

import ctypes
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.cluster import Cluster, Node, clean_environment
from tests.presets.programs import installed_path, is_work, side_answer
from tests.scripted_model import ScriptedModel

_CLONE_NEWNET = 0x40000000


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


class Site:
    """Tasks are sent from `laptop`, with the command, to workers on `big`."""

    def __init__(self, folder, install):
        if fault := bubblewrap_fault() or (os.geteuid() and "network namespaces need root"):
            pytest.skip(fault)
        self.folder, self.install, self.path = folder, install, installed_path()
        self.home, self.cluster = folder / "home", Cluster(folder)
        self.home.mkdir()
        # Its thread alone is in the namespace, and so is each socket, thread and process that it makes.
        self._inside = ThreadPoolExecutor(1)
        assert self.inside(ctypes.CDLL(None).unshare, _CLONE_NEWNET) == 0
        self.inside(subprocess.run, ["ip", "link", "set", "lo", "up"], check=True)
        self.model = self.inside(ScriptedModel, default=side_answer)
        self.model.when_reminded = None

    def inside(self, function, *arguments, **more):
        return self._inside.submit(function, *arguments, **more).result()

    def start(self, variables, **laptop):
        big = {"env": {"HOME": str(self.home), "PATH": self.path} | variables}
        for name, settings in (("laptop", laptop), ("big", big)):
            self.cluster.nodes.append(Node(self.folder / name, name, python=self.install.python, **settings))
            self.inside(self.cluster.nodes[-1].launch)
        self.laptop, self.big = self.cluster.nodes
        for node in self.cluster.nodes:
            node.await_ready()
        self.covey("peer", "join", self.covey("peer", "invite", on=self.big)["invite"])

    def add_worker(self, name, agent, *options, variables=None):
        given = [f"--env={key}={value}" for key, value in (variables or agent.worker_variables(self.model)).items()]
        self.covey("worker", "add", name, "--preset", agent.name, "--finite", *given, *options, on=self.big)
        # An agent can take over a minute to start on a loaded machine.
        self.covey("config", "set", f"workers.{name}.start_timeout_s", "240", on=self.big)

    def restart_big(self):
        self.big.kill()
        self.inside(self.big.start)

    def begin(self, *words, on=None, cwd=None):
        argv = [self.install.covey, "--home", (on or self.laptop).home, *words]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.inside(subprocess.Popen, argv, cwd=cwd or self.folder, env=clean_environment(), **pipes)

    def covey(self, *words, **where):
        printed, complaint = self.begin("--json", *words, **where).communicate()
        answer = json.loads(printed or complaint)
        assert "error" not in answer, answer
        return answer

    def run(self, worker, prompt, *options, cwd=None):
        return self.covey("task", "send", f"{worker}@big", prompt, "--wait", "--timeout=4m", *options, cwd=cwd)

    def script(self, word, *answers):
        self.model.script(*answers, when=_about(word))

    def asked(self, word):
        return self.model.asked(_about(word))

    def close(self):
        try:
            self.cluster.close()
        finally:
            self.model.close()
            self._inside.shutdown()


def _about(word):
    return lambda request: is_work(request) and any(word in prompt for prompt in request.prompts)

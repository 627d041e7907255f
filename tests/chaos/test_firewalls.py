"""Two nodes behind firewalls, each in a network namespace, and driven by the `covey` command. It needs root."""

import contextlib
import json
import random
import re
import subprocess
import sys
import time

import pytest

from covey.limits import MIB
from tests.chaos.network import namespaces
from tests.cluster import Node, clean_environment
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

NO_WAY_IN = "iifname eth0 tcp flags & (syn | ack) == syn counter drop"
SH = {"command": ["sh"], "empty_ok": True, "users": ["*"], "sandbox": "off"}


class Host(Node):
    def __init__(self, network, folder, name):
        listen = {"api": "127.0.0.1:7400", "mesh": f"{network.address(name)}:7401"}
        super().__init__(folder / name, name, listen=listen, workers={"sh": SH})
        self.wrapper = network.inside(name)

    def run(self, *command, **options):
        done = subprocess.run([*self.wrapper, *command], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ask(self, *words, cwd=None):
        command = (sys.executable, "-m", "covey_node", "--home", self.home, *words, "--json")
        return json.loads(self.run(*command, cwd=cwd, env=clean_environment()))

    def filter(self, table, rule):
        rules = f"table ip {table} {{\nchain input {{\ntype filter hook input priority 0\n{rule}\n}}\n}}\n"
        self.run("nft", "-f", "-", input=rules)

    def has_dropped(self, table):
        return "packets 0 " not in self.run("nft", "list", "table", "ip", table)

    def relay_to(self, name):
        return next(peer.get("relay") for peer in self.ask("peer", "list") if peer["name"] == name)


def eventually(condition):
    """Neither nftables nor a file tells of a change."""
    for _ in range(1200):
        if answer := condition():
            return answer
        time.sleep(0.05)
    raise TimeoutError


def test_two_nodes_that_accept_no_connection_exchange_a_worktree_task_while_their_relays_are_killed(tmp_path):
    repo, runs, gate = Repo(tmp_path / "repo"), tmp_path / "runs", tmp_path / "gate"
    repo.commit({"big": random.Random(0).randbytes(6 * MIB)})
    with namespaces() as network, contextlib.ExitStack() as stack:
        hosts = {name: Host(network, tmp_path, name) for name in "abde"}
        first, second, origin, executor = hosts.values()
        for host in (origin, executor):
            host.filter("firewall", NO_WAY_IN)
        for host in hosts.values():
            stack.callback(host.kill)
            host.launch()
        for host in hosts.values():
            host.await_ready()
        for host in (origin, executor):
            host.ask("peer", "join", first.ask("peer", "invite")["invite"])
        assert eventually(lambda: origin.relay_to("e")) == "a"
        second.ask("peer", "join", first.ask("peer", "invite")["invite"])

        # The first relay dies with half of the base on its way.
        executor.filter("narrow", "iifname eth0 quota over 4 mbytes counter drop")
        script = f"echo ran >> {runs}; until [ -e {gate} ]; do sleep 0.05; done; cat big big > twice"
        origin.ask("task", "send", "sh@e", script, "--worktree", "--id", "it", cwd=repo.path)
        eventually(lambda: executor.has_dropped("narrow"))
        first.kill()
        executor.run("nft", "delete", "table", "ip", "narrow")

        # The second dies during the turn, which then ends with no way home.
        eventually(runs.exists)
        assert origin.relay_to("e") == "b"
        second.kill()
        gate.touch()
        first.start()
        task = origin.ask("task", "wait", "it", cwd=repo.path)

        assert (task["state"], runs.read_text(), origin.relay_to("e")) == ("completed", "ran\n", "a")
        assert repo.git("cat-file", "-s", f"{task['worktree']['branch']}:twice") == str(12 * MIB)
        offsets = [int(at) for at in re.findall(r"a bundle of \d+ bytes from d, from byte (\d+)", executor.log())]
        assert offsets[0] == 0 < offsets[-1]
        assert origin.has_dropped("firewall") and executor.has_dropped("firewall")
    assert not [host.log() for host in hosts.values() if " ERROR " in host.log()]

"""Two nodes behind firewalls, each in a network namespace, and driven by the `covey` command. It needs root."""

import contextlib
import random
import re

import pytest

from covey.limits import MIB
from tests.chaos.hosts import Host, eventually
from tests.chaos.network import namespaces
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system

NO_WAY_IN = "iifname eth0 tcp flags & (syn | ack) == syn counter drop"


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

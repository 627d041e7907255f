"""Hosts in network namespaces, on a bridge in a namespace of its own. Nothing has a route out of them."""

import contextlib
import os
import subprocess
from dataclasses import dataclass

HOSTS = "abcde"
_HUB = "hub"


def _run(*command, input=None):
    subprocess.run(command, input=input, text=True, check=True)


@dataclass(frozen=True)
class Network:
    prefix: str

    def address(self, host):
        return f"10.77.0.{254 if host == _HUB else HOSTS.index(host) + 1}"

    def namespace(self, host):
        return f"{self.prefix}-{host}"

    def inside(self, host=_HUB):
        """What to put before a command. From the hub, every host can be reached whatever is cut between them."""
        return ["ip", "netns", "exec", self.namespace(host)]

    def drop(self, label, routes, percent=100):
        """Drops that share of the packets on each (sender, receiver) route, silently, until `mend`."""
        chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        for receiver in {receiver for _, receiver in routes}:
            senders = ", ".join(self.address(sender) for sender, to in routes if to == receiver)
            rules = f"""table ip {label} {{
                chain input {{
                    type filter hook input priority 0
                    ip saddr {{ {senders} }} {chance} counter drop
                }}
            }}\n"""
            _run(*self.inside(receiver), "nft", "-f", "-", input=rules)

    def mend(self, label, routes):
        """Returns how many packets were dropped."""
        dropped = 0
        for receiver in {receiver for _, receiver in routes}:
            nft = [*self.inside(receiver), "nft"]
            words = subprocess.check_output([*nft, "list", "table", "ip", label], text=True).split()
            dropped += int(words[words.index("packets") + 1])
            _run(*nft, "delete", "table", "ip", label)
        return dropped


@contextlib.contextmanager
def namespaces():
    network = Network(f"covey-chaos-{os.getpid()}")

    def ip(host, *lines):
        _run("ip", "-n", network.namespace(host), "-batch", "-", input="\n".join([*lines, "link set lo up\n"]))

    def raised(host, device):
        return f"address add {network.address(host)}/24 dev {device}", f"link set {device} up"

    with contextlib.ExitStack() as made:
        for host in (_HUB, *HOSTS):
            _run("ip", "netns", "add", network.namespace(host))
            made.callback(_run, "ip", "netns", "delete", network.namespace(host))
        ip(_HUB, "link add name switch type bridge", *raised(_HUB, "switch"))
        for host in HOSTS:
            cable = f"link add name to-{host} type veth peer name eth0 netns {network.namespace(host)}"
            ip(_HUB, cable, f"link set to-{host} master switch up")
            ip(host, *raised(host, "eth0"))
        yield network

"""Hosts on a private bridge, each in a network namespace, and a hosts file that stands in for DNS. Needs root."""

import itertools
import os
import subprocess

import pytest

_names = (f"covey-deploy-{os.getpid()}-{number}" for number in itertools.count())


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


class Host:
    def __init__(self, namespace, address):
        self.namespace, self.address = namespace, address
        self.enter = ["ip", "netns", "exec", namespace]

    def unplug(self):
        ip(f"-n {self.namespace} link set eth0 down")


class Network:
    """No host has a route beyond the bridge."""

    def __init__(self, folder):
        if os.geteuid():
            pytest.skip("network namespaces need root")
        self.hosts_file = folder / "hosts"
        self._namespaces, self._addresses = [], {}
        self.name("localhost", "127.0.0.1")
        self._switch = self._namespace()
        ip(f"-n {self._switch} link add bridge0 up type bridge")

    def host(self):
        """Each has an address that none had before."""
        namespace, number = self._namespace(), len(self._namespaces)
        host = Host(namespace, f"10.77.0.{number}")
        ip(f"-n {self._switch} link add port{number} up master bridge0 type veth peer name eth0 netns {namespace}")
        ip(f"-n {namespace} address add {host.address}/24 dev eth0")
        ip(f"-n {namespace} link set eth0 up")
        ip(f"-n {namespace} link set lo up")
        return host

    def name(self, name, address):
        self._addresses[name] = address
        # In place, since the file is mounted.
        self.hosts_file.write_text("".join(f"{address} {name}\n" for name, address in self._addresses.items()))

    def close(self):
        for namespace in self._namespaces:
            ip(f"netns delete {namespace}")

    def _namespace(self):
        ip(f"netns add {(namespace := next(_names))}")
        self._namespaces.append(namespace)
        return namespace

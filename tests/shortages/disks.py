"""A node whose home is a small file system of its own, in a mount namespace that ends with the test."""

import contextlib
import errno
import shutil
import subprocess
from pathlib import Path

import pytest

from covey import Client
from covey.credentials import OWNER_CREDENTIAL_FILE
from tests.cluster import Node, clean_environment

_MOUNTS = {
    "tmpfs": 'mount -t tmpfs -o size={mib}m,nr_inodes=2000,mode=700 tmpfs "$0"',
    "ext4": 'mkfs.ext4 -q -b 4096 -m 0 "$0.img" {mib}M >&2 && mount -o loop "$0.img" "$0" && chmod 700 "$0"',
}


class Disk:
    def __init__(self, node, path):
        # The home, as it can be reached from outside the namespace.
        self.node, self.path, self._ballast = node, path, path / "ballast"

    def client(self):
        return Client(credential=(self.path / OWNER_CREDENTIAL_FILE).read_text().strip())

    def covey(self, *arguments):
        command = [*self.node.wrapper, self.node.python, "-m", "covey_node", "--home", self.node.home, *arguments]
        return subprocess.run(command, env=clean_environment(), capture_output=True, text=True).stdout

    def fill(self):
        self._ballast.mkdir(exist_ok=True)
        # Until its sync, ext4 holds back more for a file than the file will need.
        for _ in range(2):
            with (self._ballast / "bytes").open("ab", buffering=0) as ballast:
                _until_full(lambda _: ballast.write(bytes(4096)))
                subprocess.run(["sync", "--file-system", self.path], check=True)

    def use_up_inodes(self):
        self._ballast.mkdir(exist_ok=True)
        _until_full(lambda number: (self._ballast / str(number)).touch())

    def make_room(self):
        shutil.rmtree(self._ballast)


def _until_full(take):
    with pytest.raises(OSError) as full:
        for number in range(100_000):
            take(number)
    assert full.value.errno == errno.ENOSPC


@contextlib.contextmanager
def small_disk(cluster, kind, mib, **settings):
    node = Node(cluster.folder / "small", "small", **settings)
    cluster.nodes.append(node)
    node.may_err = True
    hold = f"{_MOUNTS[kind].format(mib=mib)} && echo mounted && exec cat"
    command = ["unshare", "--mount", "sh", "-c", hold, node.home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        disk = Disk(node, Path(f"/proc/{holder.pid}/root{node.home}"))
        (disk.path / "covey.toml").write_text((node.home / "covey.toml").read_text())
        node.wrapper = ["nsenter", "--mount", "--target", str(holder.pid)]
        node.start()
        yield disk

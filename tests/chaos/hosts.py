"""A node in a network namespace, driven by the `covey` command."""

import json
import subprocess
import sys
import time

from tests.cluster import Node, clean_environment

SH = {"command": ["sh"], "empty_ok": True, "users": ["*"], "sandbox": "off"}


class Host(Node):
    def __init__(self, network, folder, name, workers=None):
        listen = {"api": "127.0.0.1:7400", "mesh": f"{network.address(name)}:7401"}
        super().__init__(folder / name, name, listen=listen, workers=workers or {"sh": SH})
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

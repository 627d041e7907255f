"""`make chaos`: five real nodes under faults. It needs root, iproute2 and nftables."""

import argparse
import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chaos.network import Network, namespaces


def parse():
    parser = argparse.ArgumentParser("make chaos ARGS=...", description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the tasks, but not their timing")
    parser.add_argument("--minutes", type=float, default=30, help="after which no more faults or tasks begin")
    parser.add_argument("--network", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not 0 < options.faults <= options.tasks:
        parser.error("there must be at least one fault, and a task for each")
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        parser.error("this needs root, and `ip` and `nft` on PATH (Debian's iproute2 and nftables)")
    return options


def in_new_network():
    """Runs this program again in the hub, which is the only place from which the nodes can be reached."""
    with namespaces() as network:
        again = [*network.inside(), sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--network", network.prefix]
        quiet = {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"}
        run = subprocess.Popen(again, env=os.environ | quiet, start_new_session=True)
        try:
            return run.wait()
        except KeyboardInterrupt:
            # The nodes are in its process group, and a stopped one heeds no other signal.
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
            return 130


def in_hub(options):
    from tests.chaos.storm import Storm

    folder = Path(tempfile.mkdtemp(prefix="covey-chaos-"))
    print(f"Homes and logs are in {folder}, which stays unless the run passes")
    if wrong := asyncio.run(Storm(Network(options.network), folder, options).run()):
        print(*wrong[:30], f"FAILED: {len(wrong):,} violations", sep="\n")
        return 1
    shutil.rmtree(folder)
    print("None was lost, none ran twice, and each ended alike on both nodes")
    return 0


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    options = parse()
    sys.exit(in_hub(options) if options.network else in_new_network())

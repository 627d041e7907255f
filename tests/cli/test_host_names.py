"""Host names mean to Covey what they mean to the machine's other programs."""

import os
import shutil
import subprocess

import pytest

from tests.cli.shell import PROGRAM
from tests.cluster import clean_environment


@pytest.mark.system
def test_a_name_that_only_the_systems_resolver_knows_reaches_the_node(tmp_path):
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs network namespaces and ip")
    # Like a name from mDNS, `127.1` is neither in /etc/hosts nor in DNS.
    (tmp_path / "covey.toml").write_text('[listen]\napi = "127.1:7400"\n')
    script = """ip link set lo up; "$@" serve & trap 'kill $!; wait' EXIT
                until [ -e "$COVEY_HOME/owner.credential" ] || ! kill -0 $!; do sleep 0.1; done; "$@" status"""
    env = clean_environment() | {"COVEY_HOME": str(tmp_path)}
    ran = subprocess.run([*unshare, "sh", "-c", script, "sh", *PROGRAM], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

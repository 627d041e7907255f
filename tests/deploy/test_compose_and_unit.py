"""The Compose file and the systemd unit, before the programs that read them."""

import subprocess
import sysconfig

import pytest

from covey_node.config import Settings
from covey_node.membership.cluster import SECRET_VARIABLE
from covey_node.settings.loading import load
from tests.cluster import ROOT
from tests.deploy.manifests import compose_config, compose_services

pytestmark = pytest.mark.system


def test_compose_gives_three_nodes_valid_settings_for_one_mesh_and_a_volume_each(tmp_path):
    services = compose_services()
    for name, service in services.items():
        settings = load(Settings, tmp_path / "none.toml", service["environment"])
        assert settings.node.name == settings.listen.advertise == name
        assert (settings.cluster.founder, settings.cluster.founder_address) == ("a", "a:7401")
        (volume,) = service["volumes"]
        assert (volume["source"], volume["target"]) == (f"data-{name}", "/var/lib/covey")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
    assert sorted(services) == ["a", "b", "c"]


def test_compose_has_no_default_secret_and_says_how_to_make_one():
    done = compose_config()
    assert done.returncode and SECRET_VARIABLE in done.stderr and "openssl rand" in done.stderr


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    # It also looks for the program.
    text = (ROOT / "deploy/covey.service").read_text().replace("/opt/covey/bin", sysconfig.get_path("scripts"))
    (unit := tmp_path / "covey.service").write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr

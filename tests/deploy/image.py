"""The image, built and run with buildah. `make test-image` prepares dist/image and runs this file."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.cluster import ROOT
from tests.deploy.containers import Container
from tests.deploy.manifests import compose_services, output

pytestmark = pytest.mark.timeout(1800)
PREPARED = ROOT / "dist/image"


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """A command with a store of its own, which holds the image `covey`. It needs no daemon, and pulls nothing."""
    store = tmp_path_factory.mktemp("buildah")
    command = ["buildah", "--root", store / "root", "--runroot", store / "run", "--storage-driver", "vfs"]
    base = call(command, "from", "scratch")
    call(command, "add", base, PREPARED / "base", "/")
    call(command, "commit", "--rm", base, "base")
    call(
        command,
        *("build", "--isolation", "chroot", "--pull-never", "--format", "docker", "--tag", "covey"),
        *("--build-arg", "BASE_IMAGE=localhost/base", "--volume", f"{PREPARED / 'wheels'}:/wheels:ro"),
        *("--build-arg", "PIP_NO_INDEX=1", "--build-arg", "PIP_FIND_LINKS=/wheels", ROOT),
    )
    yield command
    call(command, "rm", "--all")
    call(command, "rmi", "--all")


def call(buildah, *arguments):
    return output(subprocess.run([*buildah, *arguments], capture_output=True, text=True)).strip()


@pytest.fixture(scope="module")
def config(buildah):
    return json.loads(call(buildah, "inspect", "--type", "image", "covey"))["Docker"]["config"]


@pytest.fixture(scope="module")
def nodes(buildah, config, network, tmp_path_factory):
    """The services of the Compose file, a container each, with the founder last."""
    logs, nodes = tmp_path_factory.mktemp("logs"), {}
    try:
        for name, service in sorted(compose_services().items(), reverse=True):
            host = network.host()
            network.name(name, host.address)
            variables = [f"--env={variable}={value}" for variable, value in service["environment"].items()]
            run = ["run", "--isolation", "chroot", "--volume", f"{network.hosts_file}:/etc/hosts:ro", *variables]
            container = call(buildah, "from", "--pull-never", "covey")
            nodes[name] = Container([*host.enter, *buildah, *run, container, "--"], logs / name)
            nodes[name].start(config["Entrypoint"] + config["Cmd"])
        nodes["a"].await_links("b", "c")
        yield nodes
    finally:
        for node in nodes.values():
            if node.process and node.process.poll() is None:
                terminate(node)


def terminate(node):
    """As an engine does it: SIGTERM to the container's first process alone."""
    (init,) = (each for each in psutil.Process(node.process.pid).children(recursive=True) if each.name() == "tini")
    os.kill(init.pid, signal.SIGTERM)
    node.process.communicate(timeout=60)
    return node.process.returncode


def test_the_demo_holds_inside_the_image(nodes):
    assert "checks held" in output(nodes["a"].run("covey", "demo"))


def test_three_containers_run_python_and_git_as_a_mesh(nodes):
    for name in nodes:
        script = "python -c 'import covey' && echo $(id -u) $(git --version)"
        task = nodes["a"].covey("task", "send", f"sh@{name}", script, "--wait")
        assert (task["node"], task["outcome"]) == (name, "completed")
        assert task["summary"].startswith("10001 git version")


def test_a_node_stops_cleanly_is_unhealthy_meanwhile_and_finds_its_tasks_on_its_volume(nodes, config):
    a, (_, *health_check) = nodes["a"], config["Healthcheck"]["Test"]
    a.covey("task", "send", "sh@b", "echo kept", "--id", "before", "--wait")
    assert output(a.run("stat", "-c", "%a %u", "/var/lib/covey/node")).split() == ["700", "10001"]
    assert a.run(*health_check).returncode == 0
    assert terminate(a) == 0
    assert a.run(*health_check).returncode == 1
    a.start(config["Entrypoint"] + config["Cmd"])
    assert a.covey("task", "show", "before")["summary"] == "kept"

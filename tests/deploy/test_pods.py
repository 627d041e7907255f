"""The chart's environment, command, probes and hook, as plain processes in namespaces of their own."""

import base64
import re
import sys
import sysconfig

import pytest

from tests.deploy.containers import Container, eventually
from tests.deploy.manifests import NAMESPACE, output, rendered

pytestmark = pytest.mark.system

AWKWARD = "$(COVEY_CLUSTER_SECRET) $$ <'é\"> \\ \n"
VALUES = {
    "settings": {
        "tasks": {"max_open": 5_000_000},
        "workers": {
            "run-sh": {"command": ["sh"], "users": ["*"], "persistent": False},
            "address": {"command": ["hostname", "-I"], "network": "host"},
            "say": {"command": ["sh", "-c", 'printf %s "$0" | base64 -w0', AWKWARD]},
            "unnamed": {"command": ["sh"], "sandbox": "off"},
        },
    }
}
SERVICE = f"covey.{NAMESPACE}.svc.cluster.local"
MOUNTING = """
mount --bind "$1" /etc/hosts && mount -t tmpfs none /var/lib && mkdir /var/lib/covey &&
mount --bind "$2" /var/lib/covey && shift 2 && exec "$@"
"""


class Pod(Container):
    """Does the kubelet's part, and that of the headless Service."""

    def __init__(self, name, objects, network, folder):
        super().__init__([], folder / f"{name}.log")
        self.name, self.volume, self._objects, self._network = name, folder / name, objects, network
        self._set = objects["StatefulSet", "covey"]["spec"]
        (self.spec,) = self._set["template"]["spec"]["containers"]
        self.volume.mkdir()
        # What fsGroup leaves.
        self.volume.chmod(0o2775)

    def schedule(self):
        self.host = self._network.host()
        self._network.name(f"{self.name}.{self._set['serviceName']}.{NAMESPACE}.svc.cluster.local", self.host.address)
        path = f"PATH={sysconfig.get_path('scripts')}:/usr/bin:/bin"
        mounting = ["unshare", "--mount", "sh", "-c", MOUNTING, "-", self._network.hosts_file, self.volume]
        self.enter = [*self.host.enter, *mounting, "env", "-i", path, *self._environment()]
        self.start(["covey", *self.spec["args"]])

    def vanish(self):
        """With its machine, so that no peer sees a connection close."""
        self.host.unplug()
        self.process.kill()
        self.process.communicate()

    def passes(self, probe):
        request = self.spec[probe]["httpGet"]
        (port,) = (port["containerPort"] for port in self.spec["ports"] if port["name"] == request["port"])
        asking = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
        return not self.run(
            sys.executable, "-c", asking, f"http://{self.host.address}:{port}{request['path']}"
        ).returncode

    def _environment(self):
        env = {}
        for variable in self.spec["env"]:
            match variable:
                case {"value": text}:
                    value = re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    value = self.name
                case _:
                    source = variable["valueFrom"]["secretKeyRef"]
                    value = base64.b64decode(self._objects["Secret", source["name"]]["data"][source["key"]]).decode()
            env[variable["name"]] = value
        return [f"{name}={value}" for name, value in env.items()]


@pytest.fixture(scope="module")
def new_pod(network, tmp_path_factory):
    objects, folder, pods = rendered(VALUES), tmp_path_factory.mktemp("pods"), []

    def new_pod(number, **values):
        upgraded = rendered(VALUES | values) | {("Secret", "covey"): objects["Secret", "covey"]} if values else objects
        pods.append(Pod(f"covey-{number}", upgraded, network, folder))
        pods[-1].schedule()
        return pods[-1]

    yield new_pod
    for pod in pods:
        pod.stop()


@pytest.fixture(scope="module")
def pods(new_pod):
    """The founder starts last, so at first its name does not resolve."""
    pods = [new_pod(number) for number in (2, 1, 0)][::-1]
    for pod in pods:
        pod.await_links(*(other.name for other in pods if other is not pod))
    return pods


def test_the_pods_form_a_mesh_and_pass_their_probes(pods):
    task = pods[1].covey("task", "send", "run-sh@covey-2", "echo hello", "--wait")
    assert (task["origin"], task["node"], task["summary"]) == ("covey-1", "covey-2", "hello")
    assert all(pods[1].passes(probe) for probe in ("startupProbe", "livenessProbe", "readinessProbe"))
    assert (pods[1].volume / "node").stat().st_mode & 0o777 == 0o700


def test_settings_arrive_as_they_were_written(pods):
    task = pods[0].covey("task", "send", "say@covey-0", "it", "--wait")
    assert base64.b64decode(task["summary"]).decode() == AWKWARD
    assert "5000000" in output(pods[0].run("covey", "config", "get", "tasks.max_open"))


def test_a_credential_works_through_the_service_whichever_pod_answers(pods, network):
    credential = pods[0].covey("user", "add", "ada", "--node", "covey-1")["credential"]
    ada, tasks = {"COVEY_CREDENTIAL": credential, "COVEY_ADDRESS": f"{SERVICE}:7400"}, []
    for pod in pods:
        network.name(SERVICE, pod.host.address)
        tasks.append(pods[0].covey("task", "send", "run-sh", "date +%N", "--id", "once", "--wait", **ada))
    assert {(task["origin"], task["summary"]) for task in tasks} == {("covey-1", tasks[0]["summary"])}

    as_ada = [f"{name}={value}" for name, value in ada.items()]
    refused = pods[0].run("env", *as_ada, "covey", "task", "send", "unnamed@covey-1", "echo mine", "--wait")
    assert refused.returncode == 1 and "permission_denied" in refused.stdout + refused.stderr


def test_by_default_too_a_worker_is_kept_from_the_secret_and_the_nodes_keys(pods, new_pod):
    def seen_on(pod):
        script = f"grep -qs COVEY_CLUSTER_SECRET /proc/{pod.process.pid}/environ && echo secret; ls /var/lib/covey/node"
        task = pod.covey("task", "send", f"run-sh@{pod.name}", f"echo $({script})", "--wait")
        return set(task["summary"].split())

    assert seen_on(pods[0]) <= {"sessions", "workspaces", "tool-caches"}
    assert seen_on(new_pod(4, sandbox={"enabled": True})) <= {"sessions", "workspaces", "tool-caches"}


@pytest.mark.parametrize("number", [0, 2])
def test_a_pod_that_returns_at_a_new_address_is_found_again(pods, number):
    moved, other = pods[number], pods[1]
    moved.vanish()
    other.covey("task", "send", f"address@{moved.name}", "Where?", "--id", f"meanwhile-{number}")
    moved.schedule()
    assert moved.host.address in other.covey("task", "wait", f"meanwhile-{number}")["summary"].split()


def test_scaling_up_adds_a_node_and_scaling_down_finishes_its_work_first(pods, new_pod):
    added = new_pod(3)
    pods[0].await_links(added.name)
    script = "touch began; until [ -e go ]; do sleep 0.05; done; echo finished"
    pods[0].covey("task", "send", "run-sh@covey-3", script, "--id", "held")
    (began,) = eventually(lambda: list(added.volume.glob("node/workspaces/run-sh/*/began")))

    with added.popen(*added.spec["lifecycle"]["preStop"]["exec"]["command"]) as hook:
        try:
            eventually(lambda: not added.passes("readinessProbe"))
            assert added.passes("livenessProbe") and hook.poll() is None
        finally:
            began.with_name("go").touch()
        assert "is drained" in hook.stdout.read()
    assert added.stop() == 0
    assert pods[0].covey("task", "wait", "held")["summary"] == "finished"

    pods[0].covey("peer", "remove", added.name)
    added.schedule()
    pods[0].await_links(added.name)

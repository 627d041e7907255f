"""The Helm chart, before a real kube-apiserver."""

import tomllib

import pytest
import yaml

from covey_node.config import Settings
from covey_node.settings.loading import load
from tests.cluster import ROOT
from tests.deploy.apiserver import ApiServer
from tests.deploy.manifests import CHART, NAMESPACE, helm, output, rendered

pytestmark = pytest.mark.system

EVERYTHING = {
    "image": {"repository": "example.test/covey", "tag": "7", "pullSecrets": ["pull"]},
    "settings": {"listen": {"http_tls": True}, "node": {"shutdown_grace_s": 40.5}},
    "files": {"rook.md": "Be brief: {{ always }}.\n"},
    "envFromSecrets": ["model-keys"],
    "existingSecret": "mine",
    "storage": {"className": "fast"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "networkPolicy": {"clients": [], "egress": [{"ports": [{"port": 443}]}]},
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"pool": "agents"},
    "tolerations": [{"operator": "Exists"}],
    "extraVolumes": [{"name": "cache", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "cache", "mountPath": "/cache"}],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("apiserver")).running() as server:
        for name, level in ((NAMESPACE, "restricted"), ("open", "privileged")):
            metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
            assert server.call("/api/v1/namespaces", {"metadata": metadata})[0] == 201
        yield server


def install(server, release, values):
    output(helm("upgrade", "--install", release, CHART, values=values, kubeconfig=server.kubeconfig))
    return server.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/{release}")["spec"]


def make_pod(server, stateful_set, namespace=NAMESPACE):
    """As the controller would. Pod Security is enforced on pods, and not on what makes them."""
    spec = stateful_set["template"]["spec"]
    claims = [each["metadata"]["name"] for each in stateful_set["volumeClaimTemplates"]]
    volumes = [*spec["volumes"], *({"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims)]
    pod = {"metadata": {"name": "covey-0"}, "spec": spec | {"volumes": volumes}}
    return server.call(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", pod)


def test_the_chart_passes_lint_and_names_this_version():
    output(helm("lint", "--strict", CHART, values={}))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_by_default_its_pods_meet_restricted_pod_security(server):
    status, text = make_pod(server, install(server, "covey-plain", {}))
    assert status == 201, text
    budget = server.get(f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/covey-plain")
    assert budget["spec"]["maxUnavailable"] == 1
    headless = server.get(f"/api/v1/namespaces/{NAMESPACE}/services/covey-plain-mesh")["spec"]
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)


def test_the_other_values_are_accepted_and_take_effect(server):
    stateful_set = install(server, "covey-full", EVERYTHING)
    status, text = make_pod(server, stateful_set)
    assert status == 201, text
    pod = stateful_set["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 300 + 40.5
    assert pod["containers"][0]["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "model-keys"}}]
    assert server.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/covey-full")["data"] == EVERYTHING["files"]
    assert [volume["configMap"]["defaultMode"] for volume in pod["volumes"] if volume["name"] == "files"] == [0o555]
    assert server.call(f"/api/v1/namespaces/{NAMESPACE}/secrets/covey-full")[0] == 404
    policy = server.get(f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies/covey-full")["spec"]
    assert [port["port"] for rule in policy["ingress"] for port in rule["ports"]] == [7401]
    assert [port["port"] for rule in policy["egress"] for port in rule["ports"]] == [7401, 53, 53, 443]


def test_pods_with_the_sandbox_need_a_privileged_namespace(server):
    stateful_set = install(server, "covey-sandboxed", {"sandbox": {"enabled": True}})
    status, text = make_pod(server, stateful_set)
    assert status == 403 and "violates PodSecurity" in text
    status, text = make_pod(server, stateful_set, "open")
    assert status == 201 and '"procMount":"Unmasked"' in text, text


def test_the_secret_and_the_pods_outlast_scaling_and_the_secret_a_reinstall(server):
    def secret():
        return server.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/covey")["data"]

    before, first = install(server, "covey", {}), secret()
    after = install(server, "covey", {"replicas": 5})
    assert (after["replicas"], after["template"], secret()) == (5, before["template"], first)
    output(helm("uninstall", "covey", kubeconfig=server.kubeconfig))
    install(server, "covey", {})
    assert secret() == first


def test_each_rendering_without_a_cluster_has_a_secret_of_its_own():
    assert rendered({})["Secret", "covey"]["data"] != rendered({})["Secret", "covey"]["data"]


def test_the_values_in_the_docs_give_settings_that_a_node_takes(tmp_path):
    example = (ROOT / "docs/cluster.md").read_text().partition("```yaml")[2].partition("```")[0]
    (container,) = rendered(yaml.safe_load(example))["StatefulSet", "covey"]["spec"]["template"]["spec"]["containers"]
    env = {each["name"]: each["value"] for each in container["env"] if "$(" not in each.get("value", "$(")}
    settings = load(Settings, tmp_path / "none.toml", env)
    assert (settings.workers["rook"].role, settings.models["main"].provider) == ("coder", "anthropic")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"replicaCount": 5}, "replicaCount"),
        ({"drainSeconds": 7200}, "drainSeconds"),
        ({"settings": {"node": {"sandbox": "auto"}}}, "settings.node.sandbox is set by the chart"),
        ({"settings": {"workers": {"Rook": {"command": ["sh"]}}}}, "lower case"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_cause(values, cause):
    done = helm("template", "covey", CHART, values=values)
    assert done.returncode and cause in done.stderr

"""What Helm and Compose make of the files in deploy/."""

import json
import os
import subprocess

import yaml

from tests.cluster import ROOT, clean_environment

CHART = ROOT / "deploy/helm/covey"
NAMESPACE = "agents"


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Never sees the cluster of whoever runs the tests."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    return subprocess.run(
        ["helm", *arguments, "--namespace", NAMESPACE, *([] if values is None else ["--values", "-"])],
        input=yaml.safe_dump({"image": {"repository": "example.test/covey"}} | (values or {})),
        env=env | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
    )


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rendered(values):
    """The chart's objects, by kind and name."""
    objects = yaml.safe_load_all(output(helm("template", "covey", CHART, values=values)))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


def compose_config(**variables):
    return subprocess.run(
        ["docker-compose", "-f", ROOT / "deploy/compose.yaml", "--env-file", os.devnull, "config", "--format", "json"],
        env=clean_environment() | variables,
        capture_output=True,
        text=True,
    )


def compose_services():
    return json.loads(output(compose_config(COVEY_CLUSTER_SECRET="0123456789abcdef" * 4)))["services"]

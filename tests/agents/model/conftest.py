"""One scripted server and one node for this folder, since a node's first model turn imports for seconds."""

import functools
import uuid

import pytest

from tests.agents.model.rig import ENV_KEY, FILE_KEY, Rig, agent
from tests.cluster import Cluster
from tests.scripted_model import ScriptedModel


@pytest.fixture(scope="session")
def server():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("models"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def workspace(nodes):
    folder = nodes.folder / "workspace"
    folder.mkdir()
    (folder / "key.txt").write_text(f"\ufeff{FILE_KEY}\r\n")
    return folder


@pytest.fixture(scope="session")
def node(nodes, server, workspace):
    served = functools.partial(dict, base_url=server.url, retries=2)
    models = {
        "main": served(model="main-id", api_key_env="MAIN_KEY", context_tokens=50_000),
        "claude": served(provider="anthropic", model="claude-sonnet-4-5", api_key_file=str(workspace / "key.txt")),
        "gpt": served(model="gpt-6-sol"),
        "first": served(fallbacks=["keyless", "second"], retries=0),
        "keyless": served(api_key_env="UNSET_KEY"),
        "second": served(fallbacks=["first", "third"], retries=0),
        "third": served(retries=0),
    }
    workers = {
        "agent": agent(workspace=str(workspace), pass_env=["MAIN_KEY", "COPY"]),
        "keeper": agent(persistent=True, users=["*"]),
        "thrifty": agent(max_calls=2),
    }
    env = {"MAIN_KEY": ENV_KEY, "COPY": f"Bearer {ENV_KEY}", "OPENAI_API_KEY": "for-openai-alone"}
    return nodes.node(models=models, workers=workers, env=env)


@pytest.fixture
async def rig(node, server):
    async with node.client() as client:
        yield Rig(client, server, uuid.uuid4().hex)


@pytest.fixture
def scripted_reminder(server, monkeypatch):
    """The test's script also answers Covey's question for a result."""
    monkeypatch.setattr(server, "when_reminded", None)

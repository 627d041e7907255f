import os

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import pytest

pytest.register_assert_rewrite("tests.cluster")
from tests.cluster import Cluster  # noqa: E402


@pytest.fixture(autouse=True)
def _outside_any_turn(monkeypatch):
    for name in [name for name in os.environ if name in ("COVEY_CREDENTIAL", "COVEY_HOME", "COVEY_ADDRESS")]:
        monkeypatch.delenv(name)


@pytest.fixture
def cluster(tmp_path):
    """For a test that kills or changes its nodes."""
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """For nodes that a module's tests share, since starting one takes most of a second."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()

import pytest

pytest.register_assert_rewrite("tests.deploy.manifests", "tests.deploy.containers")
from tests.deploy.network import Network  # noqa: E402


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("network"))
    yield network
    network.close()

import pytest

from tests.a2a.remote import TOKEN
from tests.cluster import SH, Cluster, free_address, python_worker

WORKERS = {
    "echo": python_worker("echo"),
    "diary": python_worker("a2a.workers:diary", users=["owner"]),
    "gate": python_worker("a2a.workers:gate", users=["owner"]),
    "shell": SH | {"users": ["owner"]},
    "script": python_worker("script", users=["owner"]),
}


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("a2a"))
    node = cluster.node(workers=WORKERS, listen={"http": free_address()}, env={"REMOTE_PASS": TOKEN})
    node.url, node.token = f"http://{node.listen['http']}", (node.home / "owner.token").read_text().strip()
    yield node
    cluster.close()


@pytest.fixture
async def covey(node):
    async with node.client() as client:
        yield client

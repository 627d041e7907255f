"""Two nodes for this folder. A test that needs a workspace of its own adds a worker."""

import pytest

from tests.cluster import SH, Cluster
from tests.orders.kit import new_worker


@pytest.fixture(scope="package")
def mesh(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("orders"))
    workers = {"sh": SH, "ann-only": SH | {"users": ["ann"]}}
    a, b = cluster.mesh(
        a={"workers": workers, "node": {"labels": {"fleet": "all"}}, "orders": {"max_unpacked_mib": 8}},
        b={"workers": workers, "node": {"labels": {"fleet": "all", "zone": "b"}}, "orders": {"admin_peers": ["a"]}},
    )
    yield a, b
    cluster.close()


@pytest.fixture(scope="package")
def users(mesh):
    with mesh[0].blocking() as owner:
        return {name: owner.add_user(name, admin=name == "root") for name in ("ann", "bob", "root")}


@pytest.fixture
async def covey(mesh):
    async with mesh[0].client() as client:
        yield client


@pytest.fixture
def workspace(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    return folder


@pytest.fixture
async def worker(covey, workspace):
    name = await new_worker(covey, workspace)
    yield name
    await covey.configure({f"workers.{name}": None})

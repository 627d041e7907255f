"""One mesh of three for the tests that kill no node. Each test is a user of its own."""

import itertools

import pytest

from tests.cluster import SH, Cluster, python_worker

WORKERS = {
    "echo": python_worker("echo", concurrency=64),
    "py": python_worker("script", concurrency=64),
    "solo": python_worker("script", persistent=True),
    "sh": SH | {"persistent": False},
    "cat": SH | {"command": ["cat"]},
}
_names = (f"user{number}" for number in itertools.count())


@pytest.fixture(scope="package")
def mesh(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("mesh"))
    yield cluster.mesh(a={"workers": WORKERS}, b={"workers": WORKERS}, c={"workers": WORKERS})
    cluster.close()


@pytest.fixture
async def user(mesh):
    async with mesh[0].client() as owner:
        return await owner.add_user(next(_names))


@pytest.fixture
async def covey(mesh, user):
    """The user's client on node a."""
    async with mesh[0].client(user) as client:
        yield client
